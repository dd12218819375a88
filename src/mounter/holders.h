// Who else still has a volume, although no record says so. Each check's error names them.
#pragma once

#include "mounter/mounter.h"
#include "volume/state.h"

namespace csi_shim {

// Whether it is some volume's staging path or target, or a driver's own workings.
bool IsAccountedFor(const MounterParts& parts, const MountEntry& mount);

// Refuses while a bind mount that someone made of the staged filesystem remains.
Result<void> CheckNoForeignBind(const MounterParts& parts, const VolumeState& state);

// kRetry while the block device that only this stage had mounted is still held, as by a container
// with its own copy of a mount.
Result<void> CheckDeviceIsFree(const MounterParts& parts, const StagingLook& look);

// Refuses while anything is mounted at or under `path`, here or in another namespace, from which
// an rmdir would rip it away.
Result<void> CheckUnmountedEverywhere(const MounterParts& parts, const AbsolutePath& path);

}  // namespace csi_shim
