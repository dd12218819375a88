// Who else still has a volume, although no record says so. Each error names them.
#pragma once

#include "mounter/parts.h"
#include "volume/state.h"

namespace csi_shim {

// Whether it is some volume's staging path or target, or a driver's own workings.
bool IsAccountedFor(const MounterParts& parts, const MountEntry& mount);

// While the volume is staged: a bind mount that someone made of its filesystem. Afterwards: whoever
// has the block device that only this stage had mounted, as a container with its own copy does.
Result<Holders> FindHolders(const MounterParts& parts, const VolumeState& state, bool is_staged);

// Refuses while anything is mounted at or under `path`, here or in another namespace, from which
// an rmdir would rip it away.
Result<void> CheckUnmountedEverywhere(const MounterParts& parts, const AbsolutePath& path);

}  // namespace csi_shim
