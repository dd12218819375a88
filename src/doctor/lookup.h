#pragma once

#include <string_view>
#include <vector>

#include "discovery/kubelet_pods.h"
#include "doctor/objects.h"
#include "mounter/inventory.h"

namespace csi_shim::doctor {

// Those of `volumes` that a piece of a log line stands for: a handle, a unique name, a PV's name, a
// pod's or a claim's name or uid, a staging directory's hash or its first eight digits or more, a
// path in or around one of their directories, or their device.
Result<std::vector<VolumeStatus>> LookUp(const MounterParts& parts, const PodNames& pods,
                                         const ClusterObjects& objects,
                                         std::vector<VolumeStatus> volumes, std::string_view clue);

}  // namespace csi_shim::doctor
