#pragma once

#include "base/error.h"
#include "base/path.h"

namespace csi_shim::loop {

// Deletes a directory and all in it. It follows no symlink, and stops with kRefused at any mount,
// a bind of the same filesystem included. A missing directory is fine.
Result<void> RemoveTree(const AbsolutePath& directory);

}  // namespace csi_shim::loop
