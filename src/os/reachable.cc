#include "os/reachable.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/mutex.h"
#include "os/forked_task.h"
#include "os/kernel_mounts.h"
#include "os/mount_syscalls.h"
#include "os/resolve_path.h"

namespace csi_shim {
namespace {

constexpr unsigned kUniqueMountId =
    0x4000;  // From Linux 6.8. Before, the id of the table is given.
constexpr int kFromMemory = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;

bool HasServer(std::string_view type) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"9p", "afs", "beegfs", "ceph", "cifs", "fuse", "gpfs", "lustre", "nfs", "smb", "virtiofs"});
  return std::ranges::any_of(kTypes,
                             [&](std::string_view remote) { return type.starts_with(remote); });
}

// FUSE refuses other users any mask but an empty one, and still tells the mount's id.
bool Describe(int directory, const char* name, struct statx& status) {
  const int flags = kFromMemory | AT_EMPTY_PATH;
  return statx(directory, name, flags, kUniqueMountId, &status) == 0 ||
         (errno == EACCES && statx(directory, name, flags, 0, &status) == 0);
}

// From Linux 5.12, and only if no filesystem need be asked.
bool DescribeIfCached(const AbsolutePath& path, struct statx& status) {
  constexpr std::uint64_t kCached = 0x20;
  open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = kCached};
  const UniqueFd place(
      static_cast<int>(syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how)));
  return place && Describe(place.get(), "", status);
}

class Servers {
 public:
  // Gives whether the directory's filesystem is local.
  Result<bool> Ask(const AbsolutePath& directory, const struct statx& status) {
    const Key key = {status.stx_mnt_id, status.stx_dev_major, status.stx_dev_minor};
    const std::shared_ptr<Mount> mount = Find(key);
    const MutexLock lock(mount->mutex);
    if (!mount->has_server) {
      const auto entry = CSI_TRY((status.stx_mask & kUniqueMountId) != 0
                                     ? StatMountOrNothing(status.stx_mnt_id)
                                     : KernelMounts().WithId(static_cast<int>(status.stx_mnt_id)));
      // One that our table lacks is another namespace's, or a chroot's own.
      mount->has_server = entry ? HasServer(entry->fs_type) : status.stx_dev_major == 0;
    }
    if (!*mount->has_server) return true;
    if (mount->probe && mount->probe->Wait(TimePoint())) mount->probe.reset();
    if (!mount->probe) {
      mount->probe.emplace(CSI_TRY(Fork([&](int) {
                             struct statx fresh = {};
                             statx(AT_FDCWD, directory.c_str(), AT_STATX_FORCE_SYNC,
                                   STATX_BASIC_STATS, &fresh);
                           })).child);
      if (mount->probe->Wait(std::chrono::steady_clock::now() + std::chrono::seconds(2)))
        mount->probe.reset();
    }
    if (!mount->probe) return false;
    Error hung =
        Retry("the filesystem of {} does not answer", directory).WithHint("bring its server back");
    hung.os_error = ETIMEDOUT;
    return hung;
  }

 private:
  using Key = std::tuple<std::uint64_t, unsigned, unsigned>;
  struct Mount {
    Mutex mutex;
    std::optional<bool> has_server CSI_GUARDED_BY(mutex);
    std::optional<Child> probe CSI_GUARDED_BY(mutex);  // One that has not come back.
  };

  static Result<std::optional<MountEntry>> StatMountOrNothing(UniqueMountId id) {
    auto entry = StatMount(id);
    return entry ? entry : std::nullopt;
  }

  std::shared_ptr<Mount> Find(const Key& key) {
    constexpr std::size_t kMostRemembered = 1024;
    const MutexLock lock(mutex_);
    if (mounts_.size() >= kMostRemembered && !mounts_.contains(key)) mounts_.clear();
    auto& mount = mounts_[key];
    if (!mount) mount = std::make_shared<Mount>();
    return mount;
  }

  Mutex mutex_;
  std::map<Key, std::shared_ptr<Mount>> mounts_ CSI_GUARDED_BY(mutex_);
};

}  // namespace

Result<void> CheckReachable(const AbsolutePath& path) {
  // One step looks at a path many times.
  constexpr Duration kLongestTrust{10};
  thread_local std::pair<AbsolutePath, TimePoint> last_local;
  const AbsolutePath directory = path.Parent();
  const TimePoint now = std::chrono::steady_clock::now();
  if (directory.IsRoot() || (directory == last_local.first && now < last_local.second)) return {};

  struct statx status = {};
  if (!DescribeIfCached(directory, status)) {
    CSI_TRY(CheckReachable(directory));
    // The lookup that follows fails in the same way.
    if (!Describe(AT_FDCWD, directory.c_str(), status)) return {};
    if (S_ISLNK(status.stx_mode))
      return CheckReachable(CSI_TRY(ResolvePath(directory.str())) / path.Name());
  }
  // It is never destroyed, since threads may still be here at the program's exit.
  static auto& servers = *new Servers();
  if (CSI_TRY(servers.Ask(directory, status))) last_local = {directory, now + kLongestTrust};
  return {};
}

}  // namespace csi_shim
