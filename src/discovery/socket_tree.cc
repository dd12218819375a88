#include "discovery/socket_tree.h"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "base/log.h"
#include "base/text.h"
#include "os/directory_tree.h"
#include "os/kernel_mounts.h"
#include "os/resolve_path.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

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
    const auto entry = PeekAt(next);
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

Result<std::vector<FoundSocket>> FindSockets(const AbsolutePath& directory) {
  std::vector<FoundSocket> sockets;
  CSI_TRY(WalkTree(directory, [&](const AbsolutePath& path, const TreeEntry& entry) {
    if (entry.type == S_IFSOCK) sockets.push_back({path, path, entry.modified});
    if (entry.type != S_IFLNK) return;
    if (auto socket = FollowToSocket(path, directory)) sockets.push_back(*std::move(socket));
  }));
  std::ranges::sort(sockets, std::greater(), &FoundSocket::modified);
  return sockets;
}

}  // namespace csi_shim
