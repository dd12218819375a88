// Taking a step that the planner has chosen. No step decides what comes next, or repeats a call.
#pragma once

#include <functional>

#include "mounter/job.h"

namespace csi_shim {

Result<void> Take(Job& job, const Decision& decision);

// Its parts, a file for each pair of calls.
Result<void> TakeAttach(Job& job);
Result<void> TakeDetach(Job& job);
Result<void> TakeStage(Job& job);
Result<void> TakeUnstage(Job& job, const Decision& decision);
Result<void> TakePublish(Job& job, const Decision& decision);
Result<void> TakeUnpublish(Job& job, const Decision& decision);
Result<void> ReleaseTarget(Job& job, const AbsolutePath& path);
// False if it has to wait for the next stage.
Result<bool> GrowFilesystem(Job& job, std::int64_t bytes);

// Tells the user of a new mount that is of less use than they will expect.
void NoteSurprises(Job& job, const AbsolutePath& path, const Occupant& occupant);

}  // namespace csi_shim
