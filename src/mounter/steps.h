// Taking a step that the planner has chosen. A call writes its intent, calls the driver, checks the
// kernel and writes the outcome, so a crash between any two lines leaves a record that the next run
// can finish. No step decides what comes next.
#pragma once

#include "mounter/job.h"

namespace csi_shim {

Result<void> Take(Job& job, const Decision& decision);

// Its parts, a file for each pair of calls.
Result<void> TakeAttach(Job& job);
Result<void> TakeDetach(Job& job);
Result<void> TakeStage(Job& job);
Result<void> TakeUnstage(Job& job);
Result<void> TakePublish(Job& job);
Result<void> TakeUnpublish(Job& job, const AbsolutePath& path);
Result<void> ReleaseTarget(Job& job, const AbsolutePath& path);
// False if it has to wait for the next stage.
Result<bool> GrowFilesystem(Job& job, std::int64_t bytes);

// What they share.

// The error of a call that leaves its record uncertain, with how to finish from there.
Error LeftUncertain(const Job& job, const Error& error);
// Tells the user of a new mount that is of less use than they will expect.
void NoteSurprises(Job& job, const AbsolutePath& path, const Occupant& occupant);
// Repeats a reverse call while each removes a layer at or under `path`, until none is left.
Result<void> PeelMounts(Job& job, const AbsolutePath& path,
                        const std::function<Result<void>()>& reverse_call);

}  // namespace csi_shim
