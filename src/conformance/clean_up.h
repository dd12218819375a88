#pragma once

#include <string>
#include <vector>

#include "conformance/trial.h"

namespace csi_shim::conformance {

// Undoes all that the trial did, by the driver's calls and then, for mounts, by itself. It never
// detaches or deletes a volume that is still mounted, and deletes nothing recursively. Gives what
// it could not undo.
std::vector<std::string> CleanUp(Trial& trial);

// Unmounts everything at and under `path`, but for the `layers_to_keep` oldest mounts.
Result<void> UnmountAll(const MountTable& mounts, const AbsolutePath& path,
                        std::size_t layers_to_keep = 0);

}  // namespace csi_shim::conformance
