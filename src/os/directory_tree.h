// Looking through a directory without entering what is mounted below it, which may never answer.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/path.h"

namespace csi_shim {

struct TreeEntry {
  mode_t type = 0;  // Such as S_IFDIR.
  bool is_mount = false;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::chrono::nanoseconds modified{};
  std::chrono::nanoseconds changed{};  // Its content, owner, mode or name.
};

// Follows no symlink in the last place, and returns for a hung mount point too.
std::optional<TreeEntry> PeekAt(const AbsolutePath& path);

// Visits what is below `directory`, but for names that start with a dot and all behind them. A
// subdirectory is visited before it is listed, in time to watch it. Fails only if `directory`
// itself exists and cannot be listed.
Result<void> WalkTree(const AbsolutePath& directory,
                      const std::function<void(const AbsolutePath&, const TreeEntry&)>& visit);

}  // namespace csi_shim
