#pragma once

#include "conformance/trial.h"

namespace csi_shim::conformance {

// Undoes all that the trial did, by the driver's calls and then, for mounts, by itself. It never
// detaches or deletes a volume that is still mounted, and deletes nothing recursively. What it
// could not undo goes to the session's leftovers.
void CleanUp(Trial& trial);

// Unmounts everything at and under `path`, but for the `layers_to_keep` oldest mounts.
Result<void> UnmountAll(const MountTable& mounts, const AbsolutePath& path,
                        std::size_t layers_to_keep = 0);

}  // namespace csi_shim::conformance
