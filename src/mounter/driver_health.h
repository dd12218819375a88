// The driver's own word on a volume. Takes no lock and writes nothing.
#pragma once

#include "mounter/driver_session.h"

namespace csi_shim {

// Where the driver can be asked about a volume: at a target if there is one, else at its staging
// path. Nothing if it is not on this node for certain.
Result<std::optional<VolumePaths>> LivePathsOf(const MounterParts& parts, const VolumeState& state,
                                               DriverSession& driver);

// Unset if the driver does not report health. A volume with no live path has no ailment. Given a
// path at which it is `mounted`, this looks at no path, which may lie inside a hung filesystem.
Result<std::optional<VolumeCondition>> AskHealth(const MounterParts& parts,
                                                 const VolumeState& state,
                                                 const Operation& operation,
                                                 const AbsolutePath* mounted = nullptr);

// Such as "the driver reports it abnormal: disk failing". Empty for one that is not.
std::string Describe(const VolumeCondition& condition);

}  // namespace csi_shim
