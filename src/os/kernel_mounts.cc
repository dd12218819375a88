#include "os/kernel_mounts.h"

#include <fcntl.h>
#include <libmount.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "mounts/mount_relations.h"
#include "os/descriptor_io.h"
#include "os/mount_tracker.h"
#include "os/resolve_path.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

constexpr const char* kOwnTable = "/proc/self/mountinfo";

std::string_view OrEmpty(const char* text) { return text == nullptr ? "" : text; }

MountEntry ToEntry(libmnt_fs* mount) {
  // Since Linux 6.15 an ext4 that gave up after errors says emergency_ro and stays "rw".
  const bool read_only = mnt_fs_get_option(mount, "ro", nullptr, nullptr) == 0 ||
                         mnt_fs_get_option(mount, "emergency_ro", nullptr, nullptr) == 0;
  const auto group = [&](std::string_view tag) {
    for (const std::string_view field : Split(OrEmpty(mnt_fs_get_optional_fields(mount)), ' ')) {
      if (field.starts_with(tag)) return ParseInteger<int>(field.substr(tag.size())).value_or(0);
    }
    return 0;
  };
  MountEntry entry = {
      .id = mnt_fs_get_id(mount),
      .parent_id = mnt_fs_get_parent_id(mount),
      .device = mnt_fs_get_devno(mount),
      .mount_point = KernelPath(OrEmpty(mnt_fs_get_target(mount))),
      .fs_type = std::string(OrEmpty(mnt_fs_get_fstype(mount))),
      .source = std::string(OrEmpty(mnt_fs_get_source(mount))),
      .options = std::string(OrEmpty(mnt_fs_get_options(mount))),
      .read_only = read_only,
      .has_gone_read_only = read_only && OrEmpty(mnt_fs_get_vfs_options(mount)).starts_with("rw"),
      .peer_group = group("shared:"),
      .master = group("master:")};
  SetRoot(entry, OrEmpty(mnt_fs_get_root(mount)));
  return entry;
}

Result<MountList> ParseTable(const char* file) {
  const std::unique_ptr<libmnt_table, void (*)(libmnt_table*)> table(mnt_new_table(),
                                                                     mnt_unref_table);
  const std::unique_ptr<libmnt_iter, void (*)(libmnt_iter*)> cursor(mnt_new_iter(MNT_ITER_FORWARD),
                                                                    mnt_free_iter);
  if (const int problem = mnt_table_parse_file(table.get(), file); problem != 0) {
    return OsError("reading", file, -problem).As(ErrorCode::kRetry);
  }
  MountList mounts;
  for (libmnt_fs* mount = nullptr; mnt_table_next_fs(table.get(), cursor.get(), &mount) == 0;) {
    mounts.push_back(ToEntry(mount));
  }
  // We can always see the mount of /proc itself, so an empty table is a failed read.
  if (mounts.empty()) return Retry("reading {}: it is empty", file);
  return mounts;
}

// The table spells a path with the symlinks among its parents resolved.
Result<AbsolutePath> AsInTable(const AbsolutePath& path) {
  return CSI_TRY(ResolvePath(path.Parent().str())) / path.Name();
}

enum class PathAnswer { kMountPoint, kNoMountPoint, kUnknown };

// An empty mask keeps FUSE from refusing the question to other users.
PathAnswer AskPath(const AbsolutePath& path, struct statx& status) {
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC, 0,
            &status) != 0) {
    return errno == ENOENT || errno == ENOTDIR ? PathAnswer::kNoMountPoint : PathAnswer::kUnknown;
  }
  if ((status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT) == 0) return PathAnswer::kUnknown;
  return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ? PathAnswer::kMountPoint
                                                              : PathAnswer::kNoMountPoint;
}

}  // namespace

struct KernelMounts::Snapshot {
  explicit Snapshot(MountList parsed) : mounts(std::move(parsed)), by_id(IndexById(mounts)) {}

  MountList mounts;
  MountsById by_id;
  TimePoint taken = std::chrono::steady_clock::now();
};

Result<std::shared_ptr<const KernelMounts::Snapshot>> KernelMounts::Current() const {
  const MutexLock lock(mutex_);
  if (!changes_) changes_.Reset(open(kOwnTable, O_RDONLY | O_CLOEXEC));
  pollfd changed = {.fd = changes_.get(), .events = POLLPRI};
  if (!changes_ || poll(&changed, 1, 0) != 0) snapshot_.reset();
  // No event tells of a filesystem that has gone read-only, or of a root that was deleted.
  constexpr Duration kLongestLife = std::chrono::seconds(1);
  if (!snapshot_ || std::chrono::steady_clock::now() - snapshot_->taken > kLongestLife) {
    MountList mounts = CSI_TRY(ParseTable(kOwnTable));
    snapshot_ = std::make_shared<const Snapshot>(std::move(mounts));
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
  const auto table = CSI_TRY(Current());
  const auto mount = table->by_id.find(id);
  return mount == table->by_id.end() ? std::nullopt : std::optional(*mount->second);
}

Result<std::optional<MountEntry>> KernelMounts::ParentOf(const MountEntry& mount) const {
  return WithId(mount.parent_id);
}

std::uint64_t KernelMounts::StampAt(const AbsolutePath& path) const {
  struct statx status = {};
  const PathAnswer answer = AskPath(path, status);
  if (answer != PathAnswer::kMountPoint) return answer == PathAnswer::kUnknown ? 1 : 0;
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
    const PathAnswer answer = AskPath(path, status);
    if (answer == PathAnswer::kNoMountPoint) return std::nullopt;
    if (answer == PathAnswer::kUnknown) {
      const AbsolutePath listed_as = CSI_TRY(AsInTable(path));
      const auto mounts = CSI_TRY(All());
      const auto top =
          std::ranges::find(mounts->rbegin(), mounts->rend(), listed_as, &MountEntry::mount_point);
      return top == mounts->rend() ? std::nullopt : std::optional(*top);
    }
    if (auto top = CSI_TRY(WithId(static_cast<int>(status.stx_mnt_id)))) return top;
  }
  return Retry("{} is a mount point that the mount table does not show", path);
}

Result<MountList> KernelMounts::AtOrUnder(const AbsolutePath& path) const {
  const auto top = CSI_TRY(Find(path));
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

Result<std::shared_ptr<const MountList>> KernelMounts::Around(const MountEntry& mount) const {
  if (MountTracker* tracker = Tracker()) {
    if (auto found = tracker->Around(mount)) return std::make_shared<MountList>(*std::move(found));
  }
  return All();
}

Result<std::shared_ptr<const MountList>> KernelMounts::All() const {
  const auto table = CSI_TRY(Current());
  return std::shared_ptr<const MountList>(table, &table->mounts);
}

Result<std::vector<MountNamespace>> KernelMounts::OtherNamespaces(
    std::optional<NamespaceId> only) const {
  // A process that has exited, or that is not ours to inspect, is passed over.
  std::set<NamespaceId> seen = {0, own_namespace_};
  std::vector<MountNamespace> others;
  const std::vector<pid_t> pids = CSI_TRY(OtherProcesses());
  for (const pid_t pid : pids) {
    const NamespaceId id = MountNamespaceOf(pid);
    if (seen.contains(id) || id != only.value_or(id)) continue;
    auto mounts = ParseTable(fmt::format("/proc/{}/mountinfo", pid).c_str());
    if (!mounts) continue;
    seen.insert(id);
    others.push_back({id, pid, CommandOf(pid), std::move(*mounts)});
    if (only) break;
  }
  return others;
}

}  // namespace csi_shim
