#include "os/kernel_mounts.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>

#include "base/text.h"
#include "kernel_view/mount_relations.h"
#include "model/layout.h"
#include "os/descriptor_io.h"
#include "os/mount_info.h"
#include "os/mount_tracker.h"
#include "os/reachable.h"
#include "os/resolve_path.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

constexpr const char* kOwnTable = "/proc/self/mountinfo";

// The table spells a path with the symlinks among its parents resolved.
Result<AbsolutePath> AsInTable(const AbsolutePath& path) {
  return CSI_TRY(ResolvePath(path.Parent().str())) / path.Name();
}

enum class PathAnswer { kMountPoint, kNoMountPoint, kMissing, kUnknown };

// An empty mask keeps FUSE from refusing the question to other users.
Result<PathAnswer> AskPath(const AbsolutePath& path, struct statx& status) {
  // A staging path lies beside our records, which we could not do without anyway.
  if (!IsStagingPath(path)) CSI_TRY(CheckReachable(path));
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC, 0,
            &status) != 0) {
    return errno == ENOENT || errno == ENOTDIR ? PathAnswer::kMissing : PathAnswer::kUnknown;
  }
  if ((status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT) == 0) return PathAnswer::kUnknown;
  return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ? PathAnswer::kMountPoint
                                                              : PathAnswer::kNoMountPoint;
}

}  // namespace

Result<void> CheckKernel() {
  struct statx status = {};
  const bool has_answered = statx(AT_FDCWD, "/", AT_STATX_DONT_SYNC, 0, &status) == 0;
  if (has_answered && (status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT) != 0) return {};
  // glibc's stand-in for a statx that is missing answers EINVAL.
  if (!has_answered && errno != EINVAL && errno != ENOSYS && errno != EPERM)
    return OsError("looking at", "/").As(ErrorCode::kRetry);
  utsname kernel = {};
  uname(&kernel);
  return Refused(
             "statx does not tell of mounts here, on Linux {}, so we could not see who holds a "
             "volume",
             kernel.release)
      .WithHint("csi-shim needs Linux 5.8 or later, and a seccomp profile that allows statx");
}

Result<std::shared_ptr<const MountIndex>> KernelMounts::All() const {
  const MutexLock lock(mutex_);
  if (!changes_) changes_.Reset(open(kOwnTable, O_RDONLY | O_CLOEXEC));
  pollfd changed = {.fd = changes_.get(), .events = POLLPRI};
  if (!changes_ || poll(&changed, 1, 0) != 0) snapshot_.reset();
  // No event tells of a filesystem that has gone read-only, or of a root that was deleted.
  constexpr Duration kLongestLife = std::chrono::seconds(1);
  if (!snapshot_ || std::chrono::steady_clock::now() - snapshot_taken_ > kLongestLife) {
    MountList mounts = CSI_TRY(ReadMountInfo(kOwnTable));
    snapshot_ = std::make_shared<const MountIndex>(std::move(mounts));
    snapshot_taken_ = std::chrono::steady_clock::now();
    if (parses_left_ > 0) --parses_left_;
  }
  return snapshot_;
}

MountTracker* KernelMounts::Tracker() const {
  const MutexLock lock(mutex_);
  if (parses_left_ > 0) return nullptr;
  if (!tracker_) {
    auto events = MountEvents::Open();
    tracker_ = events ? std::make_shared<MountTracker>(*std::move(events)) : nullptr;
    snapshot_.reset();
  }
  return tracker_->get();
}

Result<std::optional<MountEntry>> KernelMounts::WithId(int id) const {
  if (MountTracker* tracker = Tracker()) {
    if (auto mount = tracker->WithId(id)) return *std::move(mount);
  }
  const auto table = CSI_TRY(All());
  const auto mount = table->by_id().find(id);
  return mount == table->by_id().end() ? std::nullopt : std::optional(*mount->second);
}

Result<std::optional<MountEntry>> KernelMounts::ParentOf(const MountEntry& mount) const {
  return WithId(mount.parent_id);
}

std::uint64_t KernelMounts::StampAt(const AbsolutePath& path) const {
  struct statx status = {};
  const auto answer = AskPath(path, status);
  if (!answer || *answer == PathAnswer::kUnknown) return 1;
  if (*answer != PathAnswer::kMountPoint) return 0;
  // The next mount is likely to get the same id.
  return std::hash<std::string>()(fmt::format("{} {}:{} {}", status.stx_mnt_id,
                                              status.stx_dev_major, status.stx_dev_minor,
                                              status.stx_ino));
}

Result<std::optional<MountEntry>> KernelMounts::Find(const AbsolutePath& path) const {
  // The table can change between the two questions, and a read of it can then miss a line.
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    struct statx status = {};
    const PathAnswer answer = CSI_TRY(AskPath(path, status));
    if (answer == PathAnswer::kNoMountPoint || answer == PathAnswer::kMissing) return std::nullopt;
    if (answer == PathAnswer::kUnknown) {
      const AbsolutePath listed_as = CSI_TRY(AsInTable(path));
      const auto mounts = CSI_TRY(All());
      const auto top = std::ranges::find(mounts->all().rbegin(), mounts->all().rend(), listed_as,
                                         &MountEntry::mount_point);
      return top == mounts->all().rend() ? std::nullopt : std::optional(*top);
    }
    if (auto top = CSI_TRY(WithId(static_cast<int>(status.stx_mnt_id)))) return top;
  }
  return Retry("{} is a mount point that the mount table does not show", path);
}

Result<MountList> KernelMounts::AtOrUnder(const AbsolutePath& path) const {
  struct statx status = {};
  const PathAnswer answer = CSI_TRY(AskPath(path, status));
  if (answer == PathAnswer::kMissing) return MountList();
  auto top = answer == PathAnswer::kMountPoint
                 ? CSI_TRY(WithId(static_cast<int>(status.stx_mnt_id)))
                 : std::nullopt;
  if (!top && answer != PathAnswer::kNoMountPoint) top = CSI_TRY(Find(path));
  if (!top) {
    // A mount needs an entry to sit on, so an empty directory spares reading the table.
    const auto entries = SystemDisk().List(path);
    if (entries && entries->empty()) return MountList();
  }
  const AbsolutePath listed_as = top && top->mount_point == path ? path : CSI_TRY(AsInTable(path));
  if (MountTracker* tracker = Tracker()) {
    if (auto found = tracker->AtOrUnder(listed_as)) return found;
  }
  const auto mounts = CSI_TRY(All());
  MountList found;
  std::ranges::copy_if(*mounts, std::back_inserter(found), [&](const MountEntry& mount) {
    return mount.mount_point.IsAtOrUnder(listed_as);
  });
  if (top && found.empty()) found.push_back(*top);
  return found;
}

Result<std::shared_ptr<const MountIndex>> KernelMounts::Around(const MountEntry& mount) const {
  if (MountTracker* tracker = Tracker()) {
    if (auto found = tracker->Around(mount))
      return std::make_shared<const MountIndex>(*std::move(found));
  }
  return All();
}

Result<MountNamespaces> KernelMounts::OtherNamespaces(std::optional<NamespaceId> only) const {
  return ReadOtherNamespaces(only ? MountList() : CSI_TRY(All())->all(), only);
}

}  // namespace csi_shim
