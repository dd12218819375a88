#pragma once

#include <string_view>

#include "mounter/volume_job.h"

namespace csi_shim {

// The one spelling of a target that a user typed. A path that already has a record keeps its own
// spelling, whatever has become of its parents.
Result<AbsolutePath> ResolveTarget(const StateRoot& root, std::string_view text);

// What can be said against a target from its spelling alone.
Result<void> CheckTargetPath(const Layout& layout, const AbsolutePath& target);

// Refuses, by name, a target that is another owner's.
Result<void> CheckOwner(const VolumeJob& job, const Target& target);

// All that must hold before a mount records anything or calls the driver.
Result<void> CheckTargetIsAvailable(const VolumeJob& job, const MountRequest& request);

}  // namespace csi_shim
