#include "discovery/socket_tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "base/log.h"
#include "base/text.h"
#include "os/kernel_mounts.h"
#include "os/resolve_path.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

struct TreeEntry {
  mode_t type;
  bool is_mount;
  std::chrono::nanoseconds modified;
};

// Answers from the kernel's cache, so it returns for a hung mount point too.
std::optional<TreeEntry> Peek(const AbsolutePath& path) {
  struct statx status = {};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
            STATX_TYPE | STATX_MTIME, &status) != 0) {
    return std::nullopt;
  }
  return TreeEntry{
      .type = static_cast<mode_t>(status.stx_mode & S_IFMT),
      .is_mount = (status.stx_attributes & (STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT)) != 0,
      .modified = std::chrono::seconds(status.stx_mtime.tv_sec) +
                  std::chrono::nanoseconds(status.stx_mtime.tv_nsec)};
}

bool IsSafeToEnter(const AbsolutePath& mount_point, const AbsolutePath& top) {
  const auto real_top = ResolvePath(top.str());
  if (real_top && real_top->IsAtOrUnder(mount_point)) return true;
  const auto mount = KernelMounts().Find(mount_point);
  return mount && *mount && (*mount)->fs_type == "tmpfs";
}

// Resolves one name at a time, since the kernel would go wherever the link leads.
std::optional<FoundSocket> FollowToSocket(const AbsolutePath& link, const AbsolutePath& top) {
  std::deque<std::string> names;
  const auto prepend = [&](std::string_view path) {
    const auto pieces = Split(path, '/');
    names.insert(names.begin(), pieces.begin(), pieces.end());
  };
  prepend(link.str());
  AbsolutePath reached;
  for (int links_left = 40; !names.empty() && links_left > 0;) {
    const std::string name = names.front();
    names.pop_front();
    if (name.empty() || name == "." || name == "..") {
      if (name == "..") reached = reached.Parent();
      continue;
    }
    const AbsolutePath next = reached / name;
    const auto entry = Peek(next);
    if (!entry) break;
    if (entry->type == S_IFSOCK && names.empty()) return {{link, next, entry->modified}};
    if (entry->type == S_IFLNK) {
      const auto content = SystemDisk().ReadLink(next);
      if (!content || !*content) break;
      if ((*content)->starts_with('/')) reached = AbsolutePath();
      prepend(**content);
      --links_left;
    } else if (entry->is_mount && !IsSafeToEnter(next, top)) {
      Log(LogLevel::kDebug, "passing over {}: it leads into the mount at {}", link, next);
      break;
    } else {
      reached = next;
    }
  }
  return std::nullopt;
}

}  // namespace

Result<std::vector<FoundSocket>> FindSockets(
    const AbsolutePath& directory, const std::function<void(const AbsolutePath&)>& before_listing) {
  std::vector<FoundSocket> sockets;
  for (std::deque<AbsolutePath> left = {directory}; !left.empty(); left.pop_front()) {
    const AbsolutePath& parent = left.front();
    if (before_listing) before_listing(parent);
    const auto names = SystemDisk().List(parent);
    if (!names && parent == directory) return names.error();
    if (!names) {
      Log(LogLevel::kDebug, "{}", names.error().message);
      continue;
    }
    for (const std::string& name : *names) {
      const AbsolutePath path = parent / name;
      const auto entry = name.starts_with('.') ? std::nullopt : Peek(path);
      if (!entry) continue;
      if (entry->type == S_IFDIR && !entry->is_mount) {
        left.push_back(path);
      } else if (entry->type == S_IFSOCK) {
        sockets.push_back({path, path, entry->modified});
      } else if (entry->type == S_IFLNK) {
        if (auto socket = FollowToSocket(path, directory)) sockets.push_back(*std::move(socket));
      }
    }
  }
  std::ranges::sort(sockets, std::greater(), &FoundSocket::modified);
  return sockets;
}

}  // namespace csi_shim
