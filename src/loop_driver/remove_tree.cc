#include "loop_driver/remove_tree.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

// A directory on the way down, and what is left to delete in it.
struct Level {
  UniqueFd directory;
  std::vector<std::string> names;
};

Result<Level> Enter(int parent, const std::string& name) {
  open_how how = {.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                  .resolve = RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS};
  UniqueFd directory(
      static_cast<int>(syscall(SYS_openat2, parent, name.c_str(), &how, sizeof how)));
  if (!directory) return OsError("opening", name);
  auto names =
      CSI_TRY(SystemDisk().List(AbsolutePath() / fmt::format("proc/self/fd/{}", directory.get())));
  return Level{std::move(directory), std::move(names)};
}

// A loop, not recursion: a workload chooses the depth.
Result<void> RemoveAll(std::vector<Level> levels) {
  while (true) {
    Level& level = levels.back();
    if (level.names.empty()) {
      levels.pop_back();
      if (levels.empty()) return {};
      continue;
    }
    const int parent = level.directory.get();
    const std::string name = level.names.back();
    if (unlinkat(parent, name.c_str(), 0) == 0 || errno == ENOENT ||
        (errno == EISDIR && unlinkat(parent, name.c_str(), AT_REMOVEDIR) == 0)) {
      level.names.pop_back();
      continue;
    }
    if (errno != ENOTEMPTY && errno != EEXIST) return OsError("removing", name);
    Level inner = CSI_TRY(Enter(parent, name));
    if (inner.names.empty()) return OsError("removing", name, ENOTEMPTY);
    levels.push_back(std::move(inner));
  }
}

}  // namespace

Result<void> RemoveTree(const AbsolutePath& directory) {
  std::vector<Level> levels(1);
  levels[0].directory.Reset(open(directory.Parent().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!levels[0].directory) return OsError("opening", directory.Parent().str());
  levels[0].names.emplace_back(directory.Name());
  const auto removed = RemoveAll(std::move(levels));
  if (removed) return {};
  const Error error = removed.error().While(fmt::format("deleting {}", directory));
  if (error.os_error != EXDEV && error.os_error != EBUSY) return error;
  return error.As(ErrorCode::kRefused).WithHint("something is mounted there: unmount it first");
}

}  // namespace csi_shim::loop
