// What the kernel says about a volume's paths. Nothing here changes anything.
#pragma once

#include <optional>

#include "mounter/mounter.h"
#include "volume/state.h"

namespace csi_shim {

// The staging path as it is now, for the volume's record.
Result<StagingLook> LookAtStaging(const MounterParts& parts, const VolumeState& state);

// Whether the mount that the driver's stage once made is no longer there.
Result<bool> StagingIsLost(const MounterParts& parts, const VolumeState& state);

// Whether a volume stands at `target`: a mount, or the device file that some drivers make.
Result<bool> TargetIsOccupied(const MounterParts& parts, const AbsolutePath& target);

// Whether a target that was published with a mount no longer has it.
Result<bool> TargetIsLost(const MounterParts& parts, const Target& target);

// These two also enter a mount that is there. One that hangs gives kRetry.
Result<Sight> SightOfStaging(const MounterParts& parts, const VolumeState& state, const Call& call);
Result<Sight> SightOfTarget(const MounterParts& parts, const Target& target, const Call& call);

// Whether an unmounted `target` is anything but missing, an empty directory or an empty file.
Result<bool> HasContent(const MounterParts& parts, const AbsolutePath& target);

}  // namespace csi_shim
