// Promise 10: the directory under a sealed target's mount is immutable, so that a write fails
// whenever the mount is missing. A record or a desired mount says so before the seal is set, and
// until it is gone.
#pragma once

#include "mounter/job.h"

namespace csi_shim {

// No target that a kubelet may have to remove is sealed.
bool WantsSeal(const Layout& layout, const MountRequest& request);

// Seals the targets that have no record yet, since their driver may be down for long.
void SealDesired(StateRoot& root, const std::vector<DesiredMount>& mounts);

// Brings the goal's target, record and directory, into line with the goal.
Result<void> TakeSeal(Job& job);

// These two leave alone a target whose record does not say "sealed".
Result<void> SealIfAsked(Job& job, const AbsolutePath& path);
Result<void> UnsealIfAsked(Job& job, const AbsolutePath& path);

// Leaves a path that has no mount as it was before it was sealed: unsealed, or missing.
Result<void> RemoveSeal(Job& job, const AbsolutePath& path);
// Only if it was missing, for a target that was never published.
Result<void> RemovePlaceholder(Job& job, const AbsolutePath& path);
// RemoveSeal for the goal's target, if it was desired, never recorded, and is nobody's now.
Result<void> RemoveSealOfWithdrawn(Job& job);

// If the staging mount goes while a lost target is published anew, the driver binds the directory
// under it. So that is sealed too, until a stage or an unstage needs it.
void SealStagingForRepair(Job& job);
// Whether a target or the staging path has its seal in place, and nothing that a lifting would
// expose.
bool IsBareAndSealed(const Job& job, const AbsolutePath& path);
// Gives whether there was a seal to take off. It leaves one that a mount covers, or a target shows.
bool UnsealBareStaging(Job& job);

}  // namespace csi_shim
