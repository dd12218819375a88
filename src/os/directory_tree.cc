#include "os/directory_tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>

#include "base/log.h"
#include "os/system_disk.h"

namespace csi_shim {

std::optional<TreeEntry> PeekAt(const AbsolutePath& path) {
  struct statx status = {};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
            STATX_BASIC_STATS, &status) != 0) {
    return std::nullopt;
  }
  const auto since_epoch = [](statx_timestamp time) {
    // Nanoseconds overflow after 292 years, and a file can claim any date.
    constexpr std::int64_t kFarthest = 9'000'000'000;
    return std::chrono::seconds(std::clamp<std::int64_t>(time.tv_sec, -kFarthest, kFarthest)) +
           std::chrono::nanoseconds(time.tv_nsec);
  };
  return TreeEntry{
      .type = static_cast<mode_t>(status.stx_mode & S_IFMT),
      .is_mount = (status.stx_attributes & (STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT)) != 0,
      .inode = status.stx_ino,
      .size = status.stx_size,
      .modified = since_epoch(status.stx_mtime),
      .changed = since_epoch(status.stx_ctime)};
}

Result<void> WalkTree(const AbsolutePath& directory,
                      const std::function<void(const AbsolutePath&, const TreeEntry&)>& visit) {
  for (std::deque<AbsolutePath> left = {directory}; !left.empty(); left.pop_front()) {
    const AbsolutePath& parent = left.front();
    const auto names = SystemDisk().List(parent);
    if (!names && parent == directory) return names.error();
    if (!names) {
      Log(LogLevel::kDebug, "{}", names.error().message);
      continue;
    }
    for (const std::string& name : *names) {
      const AbsolutePath path = parent / name;
      const auto entry = name.starts_with('.') ? std::nullopt : PeekAt(path);
      if (!entry) continue;
      visit(path, *entry);
      if (entry->type == S_IFDIR && !entry->is_mount) left.push_back(path);
    }
  }
  return {};
}

}  // namespace csi_shim
