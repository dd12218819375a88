// The mounts that a kubelet makes of a published target: subPaths, and a raw device's bind. No
// driver knows of them. Both functions pass over a target that is not a kubelet's.
#pragma once

#include "mounter/volume_job.h"

namespace csi_shim {

// Unmounts them and removes their empty mount points, as kubelet does before it unpublishes.
Result<void> UndoPodBinds(VolumeJob& job, const AbsolutePath& target);

// Refuses while one is mounted, here or in another namespace.
Result<void> CheckPodBindsAreGone(const VolumeJob& job, const AbsolutePath& target);

}  // namespace csi_shim
