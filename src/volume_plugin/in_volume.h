// What the plugin must ask of the kernel about a mounted volume.
#pragma once

#include "mounter/parts.h"
#include "mounts/holders.h"

namespace csi_shim::plugin {

// The mounts of the volume at `target` that are not ours, such as a container's.
Result<HolderNames> ContainersOf(const MounterParts& parts, const VolumeId& volume,
                                 const AbsolutePath& target);

// Makes it from a child process, since the filesystem may hang. One that exists is left as it is.
Result<void> MakeDirectoryInVolume(const AbsolutePath& path, mode_t mode, const Call& call);

}  // namespace csi_shim::plugin
