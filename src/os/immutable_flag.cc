#include "os/immutable_flag.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <memory>

#include "base/unique_fd.h"

namespace csi_shim {
namespace {

// As a path alone, since merely opening a device has effects. EXDEV if it is a mount point.
UniqueFd OpenUncovered(const UniqueFd& directory, const std::string& name) {
  open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_NO_XDEV};
  return UniqueFd(
      static_cast<int>(syscall(SYS_openat2, directory.get(), name.c_str(), &how, sizeof how)));
}

bool HoldsNothing(const UniqueFd& file, const struct stat& status) {
  if (!S_ISDIR(status.st_mode)) return status.st_size == 0;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(
      fdopendir(openat(file.get(), ".", O_RDONLY | O_CLOEXEC)), closedir);
  while (const dirent* entry = stream ? readdir(stream.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") return false;
  }
  return true;
}

}  // namespace

Result<void> SetImmutableBeneathMounts(const AbsolutePath& path, bool immutable) {
  const auto failure = [&]() -> Result<void> {
    if (errno == ENOENT || errno == ENOTDIR) return {};
    return OsError(immutable ? "sealing" : "unsealing", path.str());
  };
  const std::string name(path.Name());
  UniqueFd parent(open(path.Parent().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!parent) return failure();
  UniqueFd place = OpenUncovered(parent, name);
  if (!place && errno == EXDEV) {
    // A detached copy of the parent's mount has none of the mounts that lie on it.
    constexpr unsigned kOpenTreeClone = 1;
    parent.Reset(static_cast<int>(
        syscall(SYS_open_tree, parent.get(), "", kOpenTreeClone | AT_EMPTY_PATH | O_CLOEXEC)));
    if (!parent) return failure();
    place = OpenUncovered(parent, name);
  }
  struct stat status = {};
  if (!place || fstat(place.get(), &status) != 0) return failure();
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) return {};

  const std::string link = fmt::format("/proc/self/fd/{}", place.get());
  const UniqueFd file(open(link.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return failure();
  int flags = 0;
  // A filesystem that has no flags has nothing to clear.
  if (ioctl(file.get(), FS_IOC_GETFLAGS, &flags) != 0)
    return immutable ? failure() : Result<void>();
  if (((flags & FS_IMMUTABLE_FL) != 0) == immutable) return {};
  // Its owner must be able to move content away.
  if (immutable && !HoldsNothing(file, status)) return {};
  flags ^= FS_IMMUTABLE_FL;
  return ioctl(file.get(), FS_IOC_SETFLAGS, &flags) == 0 ? Result<void>() : failure();
}

bool IsImmutable(const AbsolutePath& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  int flags = 0;
  return file && ioctl(file.get(), FS_IOC_GETFLAGS, &flags) == 0 && (flags & FS_IMMUTABLE_FL) != 0;
}

}  // namespace csi_shim
