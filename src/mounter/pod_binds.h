// Undoing what a kubelet did for a pod beyond the driver's publish: its binds of the target, for
// subPaths and raw devices. LockedVolume removes the pod's record.
#pragma once

#include "base/time.h"
#include "model/disk.h"
#include "model/state.h"

namespace csi_shim {

Result<void> UnmountPodBinds(const MountTable& mounts, const PodUse& use, const Call& call);

// What has content stays.
Result<void> RemovePodBindMountPoints(Disk& disk, const PodUse& use);

}  // namespace csi_shim
