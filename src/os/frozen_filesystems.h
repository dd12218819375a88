// Filesystems that fsfreeze has stopped. The kernel has no question for that, and a write that
// tried it could not be killed, so they are known by who waits for them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "base/error.h"
#include "base/path.h"

namespace csi_shim {

struct StalledWriter {
  pid_t pid = 0;
  std::optional<int> mount_id;  // Unset if its call names a path, and no descriptor.
};

// One for each thread that waits now. Some other locks look alike, but are held only briefly.
std::vector<StalledWriter> FindStalledWriters();

// Succeeds on one that is not frozen.
Result<void> ThawFilesystem(const AbsolutePath& path);

}  // namespace csi_shim
