// Listing the sockets in a registration directory.
#pragma once

#include <chrono>
#include <vector>

#include "base/path.h"

namespace csi_shim {

struct FoundSocket {
  AbsolutePath path;
  AbsolutePath target;  // Differs from `path` when that is a symlink.
  std::chrono::nanoseconds modified;
};

// The sockets at any depth of `directory`, newest first, but for those behind a name that starts
// with a dot.
//
// A mounted filesystem may never answer, so it enters none below `directory`. A symlink is followed
// to a socket only, and only through tmpfs and the filesystems on the way to `directory`.
Result<std::vector<FoundSocket>> FindSockets(const AbsolutePath& directory);

}  // namespace csi_shim
