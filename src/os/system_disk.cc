#include "os/system_disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <future>
#include <map>

#include "base/shared_run.h"
#include "base/unique_fd.h"
#include "os/descriptor_io.h"
#include "os/mount_point_seal.h"
#include "os/reachable.h"

namespace csi_shim {
namespace {

constexpr int kWithoutEntering = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;

bool IsAbsence(int number) { return number == ENOENT || number == ENOTDIR; }

// A file's times move with the kernel's tick, and on some filesystems only in whole seconds.
bool IsRecent(const statx_timestamp& time) {
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::seconds(time.tv_sec) - std::chrono::nanoseconds(time.tv_nsec);
  return age < std::chrono::milliseconds(time.tv_nsec == 0 ? 2000 : 20);
}

// Syncs that wait side by side share a commit of the journal.
template <typename Item>
Result<void> InShares(const std::vector<Item>& items, const auto& work) {
  constexpr std::size_t kLeastShare = 32;
  constexpr std::size_t kMostThreads = 32;
  const std::size_t threads = std::min(items.size() / kLeastShare, kMostThreads);
  if (threads < 2) return work(items);
  std::vector<std::vector<Item>> shares(threads);
  for (std::size_t i = 0; i < items.size(); ++i) shares[i % threads].push_back(items[i]);
  std::vector<std::future<Result<void>>> results;
  results.reserve(threads);
  for (const auto& share : shares) results.push_back(std::async(work, std::cref(share)));
  for (auto& result : results) CSI_TRY(result.get());
  return {};
}

// Each lock has its own open file description, so threads exclude each other as processes do.
// Both kinds unlock before closing, because a child between fork and exec shares the description.
class ByteLock final : public FileLock {
 public:
  explicit ByteLock(UniqueFd fd) : fd_(std::move(fd)) {}
  ~ByteLock() override {
    struct flock everything = {.l_type = F_UNLCK, .l_whence = SEEK_SET};
    fcntl(fd_.get(), F_OFD_SETLK, &everything);
  }

 private:
  UniqueFd fd_;
};

class DirectoryLock final : public FileLock {
 public:
  explicit DirectoryLock(UniqueFd fd) : fd_(std::move(fd)) {}
  ~DirectoryLock() override { flock(fd_.get(), LOCK_UN); }

 private:
  UniqueFd fd_;
};

class PosixDisk final : public Disk {
 public:
  Result<void> CheckReachable(const AbsolutePath& path) const override {
    return csi_shim::CheckReachable(path);
  }

  Result<FileKind> KindOf(const AbsolutePath& path) const override {
    struct statx status = {};
    if (statx(AT_FDCWD, path.c_str(), kWithoutEntering, STATX_TYPE | STATX_SIZE, &status) != 0) {
      if (IsAbsence(errno)) return FileKind::kMissing;
      return OsError("looking at", path.str());
    }
    switch (status.stx_mode & S_IFMT) {
      case S_IFREG:
        return status.stx_size == 0 ? FileKind::kEmptyFile : FileKind::kFile;
      case S_IFDIR:
        return FileKind::kDirectory;
      case S_IFLNK:
        return FileKind::kLink;
      case S_IFBLK:
        return FileKind::kBlockDevice;
      case S_IFSOCK:
        return FileKind::kSocket;
      default:
        return FileKind::kOther;
    }
  }

  std::optional<std::uint64_t> StampOf(const AbsolutePath& path) const override {
    struct statx status = {};
    if (statx(AT_FDCWD, path.c_str(), kWithoutEntering, STATX_INO | STATX_CTIME, &status) != 0) {
      return IsAbsence(errno) ? std::optional(0) : std::nullopt;
    }
    // The times of a mount's root are its workload's business.
    const bool is_mount = (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
    const statx_timestamp changed = is_mount ? statx_timestamp() : status.stx_ctime;
    if (IsRecent(changed)) return std::nullopt;
    const std::array<std::uint64_t, 6> facts = {status.stx_mnt_id,
                                                status.stx_dev_major,
                                                status.stx_dev_minor,
                                                status.stx_ino,
                                                static_cast<std::uint64_t>(changed.tv_sec),
                                                changed.tv_nsec};
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(facts.data()), sizeof facts});
  }

  Result<std::optional<FileContent>> ReadWithMode(const AbsolutePath& path,
                                                  std::size_t limit) const override {
    // Look first, since merely opening a device or a FIFO can have effects.
    struct statx status = {};
    if (statx(AT_FDCWD, path.c_str(), kWithoutEntering, STATX_TYPE | STATX_MODE | STATX_SIZE,
              &status) != 0) {
      if (IsAbsence(errno)) return std::nullopt;
      return OsError("looking at", path.str());
    }
    if (S_ISLNK(status.stx_mode)) return Failed("{} is a symlink, not a regular file", path);
    if (!S_ISREG(status.stx_mode)) return Failed("{} is not a regular file", path);
    const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (!fd && IsAbsence(errno)) return std::nullopt;
    if (!fd) return OsError("opening", path.str());
    std::string bytes = CSI_TRY(ReadToEnd(fd.get(), limit, path.str(), status.stx_size));
    return FileContent{std::move(bytes), static_cast<mode_t>(status.stx_mode & ALLPERMS)};
  }

  Result<std::uint64_t> CapacityAt(const AbsolutePath& path) const override {
    struct statvfs status = {};
    if (statvfs(path.c_str(), &status) != 0) return OsError("measuring", path.str());
    return status.f_blocks * status.f_frsize;
  }

  Result<std::optional<std::string>> ReadLink(const AbsolutePath& path) const override {
    std::array<char, PATH_MAX> buffer;
    const ssize_t length = readlink(path.c_str(), buffer.data(), buffer.size());
    if (length >= 0) return std::string(buffer.data(), length);
    if (IsAbsence(errno) || errno == EINVAL) return std::nullopt;
    return OsError("reading the link", path.str());
  }

  Result<std::vector<std::string>> List(const AbsolutePath& directory) const override {
    std::vector<std::string> names;
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(directory.c_str()), closedir);
    if (!stream && IsAbsence(errno)) return names;
    if (!stream) return OsError("listing", directory.str());
    while (true) {
      errno = 0;
      const dirent* entry = readdir(stream.get());
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    if (errno != 0 && !IsAbsence(errno)) return OsError("listing", directory.str());
    std::ranges::sort(names);
    return names;
  }

  Result<void> Write(const AbsolutePath& path, std::string_view content, NewFile file) override {
    constexpr int kCreate = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    UniqueFd fd(open(path.c_str(), kCreate, file.mode));
    if (!fd && errno == EEXIST) {
      CSI_TRY(Unlink(path));
      fd.Reset(open(path.c_str(), kCreate, file.mode));
    }
    if (!fd) return OsError("creating", path.str());
    if (file.is_for_overwriting) {
      // Only btrfs knows the flag, and takes it only for an empty file. Others refuse it.
      const int flags = FS_NOCOW_FL;
      ioctl(fd.get(), FS_IOC_SETFLAGS, &flags);
    }
    CSI_TRY(WriteAll(fd.get(), content, path.str()));
    if (file.is_synced && fsync(fd.get()) != 0) return OsError("syncing", path.str());
    return {};
  }

  Result<void> Overwrite(const AbsolutePath& path, std::size_t offset, std::string_view bytes,
                         bool syncs) override {
    const UniqueFd fd(
        open(path.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC | (syncs ? O_DSYNC : 0)));
    if (!fd) return OsError("opening", path.str());
    const ssize_t count = pwrite(fd.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count == std::ssize(bytes)) return {};
    return OsError("writing", path.str(), count < 0 ? errno : ENOSPC);
  }

  Result<void> SetMode(const AbsolutePath& path, mode_t mode) override {
    const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (!fd || fchmod(fd.get(), mode) != 0) return OsError("marking", path.str());
    return {};
  }

  Result<void> MakeLink(const AbsolutePath& path, std::string_view content) override {
    const std::string text(content);
    if (symlink(text.c_str(), path.c_str()) != 0) return OsError("creating", path.str());
    return {};
  }

  Result<void> MakeDirectory(const AbsolutePath& path, mode_t mode) override {
    if (mkdir(path.c_str(), mode) != 0 && errno != EEXIST) return OsError("creating", path.str());
    return {};
  }

  Result<void> Rename(const AbsolutePath& from, const AbsolutePath& to) override {
    if (rename(from.c_str(), to.c_str()) != 0) return OsError("renaming a file to", to.str());
    return {};
  }

  Result<void> Unlink(const AbsolutePath& path) override {
    if (unlink(path.c_str()) != 0 && !IsAbsence(errno)) return OsError("removing", path.str());
    return {};
  }

  Result<void> RemoveEmptyDirectory(const AbsolutePath& path) override {
    if (rmdir(path.c_str()) != 0 && errno != ENOENT) return OsError("removing", path.str());
    return {};
  }

  // In a burst every volume syncs the same few directories.
  Result<void> Sync(const AbsolutePath& path) override {
    MutexLock lock(mutex_);
    auto& [askers, run] = syncs_[path];
    ++askers;
    lock.unlock();
    Result<void> synced = run.Join([&]() -> Result<void> {
      const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
      if (!fd || fsync(fd.get()) != 0) return OsError("syncing", path.str());
      return {};
    });
    lock.lock();
    if (--askers == 0) syncs_.erase(path);
    return synced;
  }

  Result<void> SyncAll(const std::vector<AbsolutePath>& paths) override {
    return InShares(paths, [this](const auto& share) { return Disk::SyncAll(share); });
  }

  Result<void> Seal(const MountPoint& mount_point) override {
    return SealMountPoint(*this, mount_point);
  }

  Result<void> SealAll(const std::vector<MountPoint>& mount_points) override {
    return InShares(mount_points, [this](const auto& share) { return Disk::SealAll(share); });
  }

  Result<void> Unseal(const AbsolutePath& path) override { return UnsealMountPoint(path); }

  Result<std::vector<std::string>> ListBeneath(const AbsolutePath& directory) const override {
    return ListBeneathMounts(*this, directory);
  }

  Result<SealState> SealAt(const AbsolutePath& path) const override { return ReadSealState(path); }

  Result<std::unique_ptr<FileLock>> TryLockByte(const AbsolutePath& file, std::int64_t offset,
                                                bool creates) override {
    UniqueFd fd(
        open(file.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC | (creates ? O_CREAT : 0), 0600));
    if (!fd) return OsError("opening", file.str());
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
    if (fcntl(fd.get(), F_OFD_SETLK, &range) == 0) return std::make_unique<ByteLock>(std::move(fd));
    if (errno == EAGAIN || errno == EACCES) return nullptr;
    return OsError("locking", file.str());
  }

  Result<std::unique_ptr<FileLock>> TryLockDirectory(const AbsolutePath& directory) override {
    UniqueFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!fd) return OsError("opening", directory.str());
    if (flock(fd.get(), LOCK_EX | LOCK_NB) == 0) {
      return std::make_unique<DirectoryLock>(std::move(fd));
    }
    if (errno == EWOULDBLOCK) return nullptr;
    return OsError("locking", directory.str());
  }

 private:
  Mutex mutex_;
  std::map<AbsolutePath, std::pair<int, SharedRun<Result<void>>>> syncs_ CSI_GUARDED_BY(mutex_);
};

}  // namespace

Disk& SystemDisk() {
  // It is never destroyed, since threads may still be here at the program's exit.
  static auto& disk = *new PosixDisk();
  return disk;
}

}  // namespace csi_shim
