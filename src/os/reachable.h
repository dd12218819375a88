#pragma once

#include "base/error.h"
#include "base/path.h"

namespace csi_shim {

// Whether looking up `path` would come back: no thread could be freed from a server that has
// stopped answering. A remote filesystem on the way is asked from a child process, and the error is
// ETIMEDOUT if it takes over 2 s, and at once for as long as that child then waits. What is mounted
// at `path` itself is not asked. Thread-safe.
Result<void> CheckReachable(const AbsolutePath& path);

}  // namespace csi_shim
