// The six steps. Each writes its intent, calls the driver, checks the kernel and writes the
// outcome, so a crash between any two lines leaves a record that the next run can finish.
//
// A step that goes up and fails for certain on its first attempt removes its record. Any other
// failure after a call leaves the record uncertain, and is kRetry.
#pragma once

#include "mounter/volume_job.h"

namespace csi_shim {

// These need VolumeJob::Settle.
Result<void> AttachStep(VolumeJob& job, bool pinned, bool read_only);
Result<void> StageStep(VolumeJob& job, bool pinned);
// The target has its record already. On a certain failure it ends released.
Result<void> PublishStep(VolumeJob& job, const AbsolutePath& target);

// Each refuses while it would take the volume from a user. With no record it calls no driver.
Result<void> UnpublishStep(VolumeJob& job, const AbsolutePath& target);
Result<void> UnstageStep(VolumeJob& job);
Result<void> DetachStep(VolumeJob& job);

// The reverse calls alone, to clear away a damaged mount. The records stay, uncertain.
Result<void> ClearTarget(VolumeJob& job, const AbsolutePath& target);
Result<void> ClearStaging(VolumeJob& job);

// Writes the settled options, and starts a new stage's record afresh.
Result<void> SaveSettings(VolumeJob& job, bool pinned);

// Grows the filesystem if an earlier expansion had to wait for this stage. A failure is a note.
void FinishExpansion(VolumeJob& job);

// Refuses while the volume has a target, or is or may be staged.
Result<void> CheckHasNoTargets(const VolumeJob& job);
Result<void> CheckNotInUse(const VolumeJob& job);

// Repeats a reverse call while each removes a layer at or under `path`, until none is left.
Result<void> PeelMounts(VolumeJob& job, const AbsolutePath& path,
                        const std::function<Result<void>()>& reverse_call);

// A driver's error that leaves a record uncertain, with the two commands that finish from there.
Error LeftUncertain(VolumeJob& job, const Error& error, std::string_view undo_command);
// The same for a reverse call, which can only be repeated.
Error ReverseCallFailed(VolumeJob& job, const Error& error);

// Runs a teardown's call. With force a failure becomes a note, once `is_safe_to_drop` agrees.
Result<void> CallOrForce(VolumeJob& job, const std::function<Result<void>()>& call,
                         const std::function<Result<void>()>& is_safe_to_drop);

}  // namespace csi_shim
