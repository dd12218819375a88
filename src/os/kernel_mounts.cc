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

bool KernelMounts::IsTextCurrent() const {
  if (!changes_) changes_.Reset(open(kOwnTable, O_RDONLY | O_CLOEXEC));
  pollfd changed = {.fd = changes_.get(), .events = POLLPRI};
  // No event tells of a filesystem that has gone read-only, or of a root that was deleted.
  constexpr Duration kLongestLife = std::chrono::seconds(1);
  if (!changes_ || poll(&changed, 1, 0) != 0 ||
      std::chrono::steady_clock::now() - read_at_ > kLongestLife) {
    text_.reset();
    parsed_.reset();
  }
  return text_.has_value();
}

Result<std::shared_ptr<const MountIndex>> KernelMounts::AtLeast(const Search& search) const {
  constexpr int kMostSearches = 64;
  const MutexLock lock(mutex_);
  if (!IsTextCurrent()) {
    text_ = CSI_TRY(MountInfo::Read(kOwnTable));
    read_at_ = std::chrono::steady_clock::now();
    searches_ = 0;
    if (reads_left_ > 0) --reads_left_;
  }
  if (parsed_) return parsed_;
  if (search && ++searches_ <= kMostSearches)
    return std::make_shared<const MountIndex>(CSI_TRY(search(text_.value())));
  parsed_ = std::make_shared<const MountIndex>(CSI_TRY(text_.value().All()));
  return parsed_;
}

Result<std::shared_ptr<const MountIndex>> KernelMounts::All() const { return AtLeast(nullptr); }

MountTracker* KernelMounts::Tracker() const {
  const MutexLock lock(mutex_);
  if (reads_left_ > 0) return nullptr;
  if (!tracker_) {
    auto events = MountEvents::Open();
    tracker_ = events ? std::make_shared<MountTracker>(*std::move(events)) : nullptr;
    text_.reset();
    parsed_.reset();
  }
  return tracker_->get();
}

Result<std::optional<MountEntry>> KernelMounts::WithId(int id) const {
  if (MountTracker* tracker = Tracker()) {
    if (auto mount = tracker->WithId(id)) return *std::move(mount);
  }
  const auto table = CSI_TRY(AtLeast([&](const MountInfo& text) { return text.WithId(id); }));
  const auto mount = table->by_id().find(id);
  return mount == table->by_id().end() ? std::nullopt : std::optional(*mount->second);
}

Result<std::optional<MountEntry>> KernelMounts::TopAt(const AbsolutePath& path, int id) const {
  MutexLock lock(mutex_);
  // A tracker must be asked, since that is how it learns of a directory's renaming.
  const bool is_at_hand = (tracker_ && *tracker_) || (parsed_ && IsTextCurrent());
  lock.unlock();
  if (auto top = is_at_hand ? std::nullopt : StatMountAt(path); top && top->id == id) return top;
  return WithId(id);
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
    if (auto top = CSI_TRY(TopAt(path, static_cast<int>(status.stx_mnt_id)))) return top;
  }
  return Retry("{} is a mount point that the mount table does not show", path);
}

Result<MountList> KernelMounts::AtOrUnder(const AbsolutePath& path) const {
  struct statx status = {};
  const PathAnswer answer = CSI_TRY(AskPath(path, status));
  if (answer == PathAnswer::kMissing) return MountList();
  if (answer == PathAnswer::kMountPoint) {
    MountList found = CSI_TRY(ListedAtOrUnder(path));
    if (std::ranges::count(found, static_cast<int>(status.stx_mnt_id), &MountEntry::id) > 0)
      return found;
  }
  const auto top = answer == PathAnswer::kNoMountPoint ? std::nullopt : CSI_TRY(Find(path));
  if (!top) {
    // A mount needs an entry to sit on, so an empty directory spares reading the table.
    const auto entries = SystemDisk().List(path);
    if (entries && entries->empty()) return MountList();
  }
  MountList found = CSI_TRY(ListedAtOrUnder(CSI_TRY(AsInTable(path))));
  if (top && found.empty()) found.push_back(*top);
  return found;
}

Result<MountList> KernelMounts::ListedAtOrUnder(const AbsolutePath& listed_as) const {
  if (MountTracker* tracker = Tracker()) {
    if (auto found = tracker->AtOrUnder(listed_as)) return found;
  }
  const auto mounts =
      CSI_TRY(AtLeast([&](const MountInfo& text) { return text.AtOrUnder(listed_as); }));
  MountList found;
  std::ranges::copy_if(*mounts, std::back_inserter(found), [&](const MountEntry& mount) {
    return mount.mount_point.IsAtOrUnder(listed_as);
  });
  return found;
}

Result<std::shared_ptr<const MountIndex>> KernelMounts::Around(const MountEntry& mount) const {
  if (MountTracker* tracker = Tracker()) {
    if (auto found = tracker->Around(mount))
      return std::make_shared<const MountIndex>(*std::move(found));
  }
  return AtLeast([&](const MountInfo& text) { return text.Around(mount); });
}

Result<MountNamespaces> KernelMounts::OtherNamespaces(std::optional<NamespaceId> only) const {
  return ReadOtherNamespaces(only ? MountList() : CSI_TRY(All())->all(), only);
}

}  // namespace csi_shim
