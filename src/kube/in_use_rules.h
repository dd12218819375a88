// Which names belong in a Node's volumesInUse.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "mounter/inventory.h"

namespace csi_shim::kube {

using Names = std::set<std::string>;

// Whether the records say that the cluster was asked to attach it to that node.
bool IsAttachedByCluster(const VolumeState& state, std::string_view node_name);

// `listed` is what the Node says now, and `volumes` what the disk does. `released` are those that
// the mounter has given back, whose attachment records are about to go.
//
// A listed name stays for as long as the directory that its handle hashes to is in use, whether or
// not any record can be read. A name that is not a CSI volume's is not ours to drop.
Names NamesInUse(const Names& listed, const std::vector<VolumeStatus>& volumes,
                 const Names& released, std::string_view node_name);

}  // namespace csi_shim::kube
