#include "loop_driver/image.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/unique_fd.h"
#include "base/units.h"
#include "os/atomic_file.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

struct OpenImage {
  AbsolutePath path;
  UniqueFd fd;
  struct stat status = {};

  std::int64_t allocated() const { return status.st_blocks * S_BLKSIZE; }
};

Result<OpenImage> Open(const AbsolutePath& path, int flags) {
  OpenImage image = {path, UniqueFd(open(path.c_str(), flags | O_NOFOLLOW | O_CLOEXEC, 0600))};
  if (!image.fd || fstat(image.fd.get(), &image.status) != 0) return OsError("opening", path.str());
  return image;
}

// What is merely reserved counts as a hole.
Result<std::vector<Extent>> WrittenExtentsOf(const OpenImage& image) {
  std::vector<Extent> extents;
  for (off_t start = 0; (start = lseek(image.fd.get(), start, SEEK_DATA)) >= 0;) {
    const off_t end = lseek(image.fd.get(), start, SEEK_HOLE);
    if (end < 0) break;
    extents.push_back({std::exchange(start, end), end});
  }
  if (errno != ENXIO) return OsError("mapping", image.path.str());
  return extents;
}

// Never by reflink, after which overwriting the image would need new room.
Result<void> Copy(const OpenImage& from, const OpenImage& to, const std::vector<Extent>& extents) {
  for (auto [start, end] : extents) {
    if (lseek(to.fd.get(), start, SEEK_SET) < 0) return OsError("writing", to.path.str());
    for (end = std::min(end, from.status.st_size); start < end;) {
      if (sendfile(to.fd.get(), from.fd.get(), &start, end - start) <= 0) {
        return OsError("writing", to.path.str());
      }
    }
  }
  return {};
}

// On btrfs every overwrite needs new room, unless the file says otherwise while it is empty.
void OverwriteInPlace(const OpenImage& image) {
  int flags = 0;
  if (image.status.st_size > 0 || ioctl(image.fd.get(), FS_IOC_GETFLAGS, &flags) != 0) return;
  flags |= FS_NOCOW_FL;
  ioctl(image.fd.get(), FS_IOC_SETFLAGS, &flags);
}

}  // namespace

Result<void> CheckRoom(const AbsolutePath& file, std::int64_t bytes) {
  // For the records of a mount, and the file's own map of extents.
  constexpr std::int64_t kKeptFree = 1 << 20;
  const UniqueFd directory(open(file.Parent().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  std::int64_t room = 0;
  // btrfs frees what was deleted only at its next commit.
  for (const bool syncs : {false, true}) {
    struct statvfs space = {};
    if (syncs) syncfs(directory.get());
    if (!directory || fstatvfs(directory.get(), &space) != 0)
      return OsError("measuring", file.Parent().str());
    room = std::max<std::int64_t>(
        static_cast<std::int64_t>(space.f_bavail * space.f_frsize) - kKeptFree, 0);
    if (bytes <= room || space.f_blocks == 0) return {};
  }
  return Error{.message = fmt::format("it needs {} on the disk, which has room for {}",
                                      FormatSize(bytes), FormatSize(room)),
               .os_error = ENOSPC};
}

Result<void> GrowImage(const AbsolutePath& image, std::int64_t bytes, bool is_thin) {
  const OpenImage file = CSI_TRY(Open(image, O_WRONLY | O_CREAT));
  const std::int64_t size = std::max<std::int64_t>(bytes, file.status.st_size);
  const bool reserves = !is_thin && file.allocated() < size;
  if (!reserves && size == file.status.st_size) return {};
  if (reserves) CSI_TRY(CheckRoom(image, size - file.allocated()));
  OverwriteInPlace(file);
  const int fd = file.fd.get();
  if ((reserves ? fallocate(fd, 0, 0, size) : ftruncate(fd, size)) == 0 && fsync(fd) == 0)
    return {};
  const Error error = OsError(reserves ? "reserving room for" : "growing", image.str());
  std::ignore = ftruncate(fd, file.status.st_size);
  return error;
}

Result<std::int64_t> UnreservedBytes(const AbsolutePath& image) {
  const OpenImage file = CSI_TRY(Open(image, O_PATH));
  return std::max<std::int64_t>(file.status.st_size - file.allocated(), 0);
}

Result<std::int64_t> WrittenBytes(const AbsolutePath& image) {
  const OpenImage file = CSI_TRY(Open(image, O_RDONLY));
  // Cached pages of what was only read would count as written.
  if (fsync(file.fd.get()) != 0) return OsError("syncing", image.str());
  posix_fadvise(file.fd.get(), 0, 0, POSIX_FADV_DONTNEED);
  std::int64_t bytes = 0;
  for (const Extent& extent : CSI_TRY(WrittenExtentsOf(file))) bytes += extent.end - extent.start;
  return bytes;
}

Result<std::vector<Extent>> WrittenExtents(const AbsolutePath& image) {
  return WrittenExtentsOf(CSI_TRY(Open(image, O_RDONLY)));
}

Result<void> CopyImage(const AbsolutePath& image, const AbsolutePath& copy,
                       const std::vector<Extent>& extents) {
  const OpenImage from = CSI_TRY(Open(image, O_RDONLY));
  const OpenImage to = CSI_TRY(Open(copy, O_WRONLY | O_CREAT));
  OverwriteInPlace(to);
  if (ftruncate(to.fd.get(), from.status.st_size) != 0) return OsError("growing", copy.str());
  return Copy(from, to, extents);
}

Result<bool> ReflinkImage(const AbsolutePath& image, const AbsolutePath& copy) {
  const OpenImage from = CSI_TRY(Open(image, O_RDONLY));
  const OpenImage to = CSI_TRY(Open(copy, O_WRONLY | O_CREAT));
  OverwriteInPlace(to);  // btrfs links only files that agree in this.
  if (ioctl(to.fd.get(), FICLONE, from.fd.get()) == 0) return true;
  if (errno == EOPNOTSUPP || errno == EXDEV || errno == EINVAL || errno == ENOTTY) return false;
  return OsError("reflinking", image.str());
}

Result<void> BackUpImage(const AbsolutePath& image, const AbsolutePath& backup) {
  const AbsolutePath temporary = TemporaryBeside(backup);
  CSI_TRY(SystemDisk().Unlink(temporary));
  CSI_TRY(CheckRoom(backup, CSI_TRY(WrittenBytes(image))));
  const auto write = [&]() -> Result<void> {
    CSI_TRY(CopyImage(image, temporary, CSI_TRY(WrittenExtents(image))));
    CSI_TRY(SystemDisk().Sync(temporary));
    return SystemDisk().Rename(temporary, backup);
  };
  const Result<void> written = write();
  if (!written) std::ignore = SystemDisk().Unlink(temporary);
  CSI_TRY(written);
  return SystemDisk().Sync(backup.Parent());
}

Result<void> RestoreImage(const AbsolutePath& image, const AbsolutePath& backup) {
  const OpenImage from = CSI_TRY(Open(backup, O_RDONLY));
  const OpenImage to = CSI_TRY(Open(image, O_RDWR));
  posix_fadvise(to.fd.get(), 0, 0, POSIX_FADV_DONTNEED);
  // The first zeroes what has been written since, and the second fills what has been punched out.
  CSI_TRY(Copy(from, to, CSI_TRY(WrittenExtentsOf(to))));
  CSI_TRY(Copy(from, to, CSI_TRY(WrittenExtentsOf(from))));
  return SystemDisk().Sync(image);
}

}  // namespace csi_shim::loop
