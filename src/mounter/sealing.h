// Promise 10: the directory under a sealed target's mount is immutable, so that a write fails
// whenever the mount is missing. The record says so before the seal is set, and until it is gone.
#pragma once

#include "mounter/job.h"

namespace csi_shim {

// Why this target must not be sealed. Empty if it may.
std::string_view ReasonNotToSeal(const Layout& layout, const MountRequest& request);

// Brings the goal's target, record and directory, into line with the goal.
Result<void> TakeSeal(Job& job);

// These two leave alone a target whose record does not say "sealed". The first makes the mount
// point if it is missing, and goes on with a note where the filesystem has no seals.
void SealIfAsked(Job& job, const AbsolutePath& path);
Result<void> UnsealIfAsked(Job& job, const AbsolutePath& path);

// If the staging mount goes while a lost target is published anew, the driver binds the directory
// under it. So that is sealed too, until a stage or an unstage needs it.
void SealStagingForRepair(Job& job);
// Gives whether there was a seal to take off. It leaves one that a mount covers, or a target shows.
bool UnsealBareStaging(Job& job);

// They are not synced: a power cut that takes them takes the mount too.
Result<void> MakeParents(Disk& disk, const AbsolutePath& path);

}  // namespace csi_shim
