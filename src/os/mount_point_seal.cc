#include "os/mount_point_seal.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/unique_fd.h"
#include "os/atomic_file.h"

namespace csi_shim {
namespace {

constexpr mode_t kWriteBits = S_IWUSR | S_IWGRP | S_IWOTH;
// No user or driver makes a mount point so, which is how we know ours again.
constexpr mode_t kPlaceholderMode = S_IRUSR | S_IXUSR;

// A directory or a regular file, opened beneath whatever is mounted on it.
struct Uncovered {
  UniqueFd parent;  // Keeps a detached mount alive.
  UniqueFd file;
  struct stat status = {};
  int flags = 0;  // None on a filesystem that has no flags.

  AbsolutePath Link() const { return AbsolutePath() / fmt::format("proc/self/fd/{}", file.get()); }
  bool IsImmutable() const { return (flags & FS_IMMUTABLE_FL) != 0; }
  bool SetFlags(int wanted) const { return ioctl(file.get(), FS_IOC_SETFLAGS, &wanted) == 0; }
  bool SetMode(mode_t mode) const { return fchmod(file.get(), mode & ALLPERMS) == 0; }
};

// As a path alone, since merely opening a device has effects. EXDEV if it is a mount point.
UniqueFd OpenUnlessCovered(const UniqueFd& directory, const std::string& name) {
  open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_NO_XDEV};
  return UniqueFd(
      static_cast<int>(syscall(SYS_openat2, directory.get(), name.c_str(), &how, sizeof how)));
}

// Nothing if it is missing, or of another kind.
Result<std::optional<Uncovered>> OpenBeneathMounts(const AbsolutePath& path) {
  const auto failure = [&]() -> Result<std::optional<Uncovered>> {
    if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
    return OsError("opening the mount point", path.str());
  };
  const std::string name(path.Name());
  Uncovered found = {UniqueFd(open(path.Parent().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC))};
  if (!found.parent) return failure();
  found.file = OpenUnlessCovered(found.parent, name);
  if (!found.file && errno == EXDEV) {
    // A detached copy of the parent's mount has none of the mounts that lie on it.
    constexpr unsigned kOpenTreeClone = 1;
    found.parent.Reset(static_cast<int>(syscall(SYS_open_tree, found.parent.get(), "",
                                                kOpenTreeClone | AT_EMPTY_PATH | O_CLOEXEC)));
    if (!found.parent) return failure();
    found.file = OpenUnlessCovered(found.parent, name);
  }
  if (!found.file || fstat(found.file.get(), &found.status) != 0) return failure();
  if (!S_ISDIR(found.status.st_mode) && !S_ISREG(found.status.st_mode)) return std::nullopt;
  found.file.Reset(open(found.Link().c_str(), O_RDONLY | O_CLOEXEC));
  if (!found.file) return failure();
  ioctl(found.file.get(), FS_IOC_GETFLAGS, &found.flags);
  return found;
}

Result<void> MakePlaceholder(Disk& disk, const MountPoint& mount_point) {
  CSI_TRY(MakeDirectories(disk, mount_point.path.Parent(), 0755));
  return mount_point.is_file ? disk.Write(mount_point.path, "", {kPlaceholderMode})
                             : disk.MakeDirectory(mount_point.path, kPlaceholderMode);
}

}  // namespace

Result<void> SealMountPoint(Disk& disk, const MountPoint& mount_point) {
  const AbsolutePath& path = mount_point.path;
  if (CSI_TRY(disk.KindOf(path)) == FileKind::kMissing) CSI_TRY(MakePlaceholder(disk, mount_point));
  const auto found = CSI_TRY(OpenBeneathMounts(path));
  if (!found || found->IsImmutable()) return {};
  // Its owner must be able to move content away.
  if (S_ISDIR(found->status.st_mode)
          ? !std::ranges::includes(mount_point.drivers_files, CSI_TRY(disk.List(found->Link())))
          : found->status.st_size > 0) {
    return {};
  }
  const bool is_sealed = found->SetFlags(found->flags | FS_IMMUTABLE_FL) ||
                         found->SetMode(found->status.st_mode & ~kWriteBits);
  if (!is_sealed && errno == EROFS) return {};
  if (!is_sealed || fsync(found->file.get()) != 0) return OsError("sealing", path.str());
  return disk.Sync(path.Parent());
}

Result<void> UnsealMountPoint(const AbsolutePath& path) {
  const auto found = CSI_TRY(OpenBeneathMounts(path));
  if (!found) return {};
  if (found->IsImmutable() && !found->SetFlags(found->flags & ~FS_IMMUTABLE_FL)) {
    return OsError("unsealing", path.str());
  }
  const mode_t mode = found->status.st_mode;
  if ((mode & kWriteBits) != 0 || found->SetMode(mode | S_IWUSR) || errno == EROFS) return {};
  return OsError("unsealing", path.str());
}

Result<std::vector<std::string>> ListBeneathMounts(const Disk& disk,
                                                   const AbsolutePath& directory) {
  const auto found = CSI_TRY(OpenBeneathMounts(directory));
  return found ? disk.List(found->Link()) : std::vector<std::string>();
}

Result<SealState> ReadSealState(const AbsolutePath& path) {
  const auto found = CSI_TRY(OpenBeneathMounts(path));
  if (!found) return SealState();
  const mode_t mode = found->status.st_mode & ALLPERMS;
  return SealState{found->IsImmutable(), (mode & kWriteBits) == 0, mode == kPlaceholderMode};
}

}  // namespace csi_shim
