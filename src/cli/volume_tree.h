#pragma once

#include <string>

#include "cli/pod_namer.h"
#include "mounter/inventory.h"

namespace csi_shim::cli {

// One volume as a printable tree: its driver, its stage and device, each target, and each mount
// that a kubelet has made of those.
Result<std::string> VolumeTree(const MountTable& mounts, const VolumeStatus& volume,
                               const PodNamer& pods);

}  // namespace csi_shim::cli
