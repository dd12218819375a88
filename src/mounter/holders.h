// Who else still has a volume, although no record says so. Each error names them.
#pragma once

#include "mounter/parts.h"
#include "volume/state.h"

namespace csi_shim {

// Whether it is some volume's staging path or target, or a driver's own workings.
bool IsAccountedFor(const MounterParts& parts, const MountEntry& mount);

// What holds the unstage: a bind that someone made of the staged filesystem in our namespace, or of
// the raw device's file in any.
Result<Holders> FindBinds(const MounterParts& parts, const VolumeState& state);

// What holds the record afterwards: whoever has a block device that the volume alone had, as a
// container with its own copy of a mount does.
Result<Holders> FindHolders(const MounterParts& parts, const VolumeState& state);

}  // namespace csi_shim
