#include "os/flush.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "os/forked_task.h"

namespace csi_shim {

Result<void> FlushVolumeAt(const AbsolutePath& path, const Call& call) {
  ForkedTask task = CSI_TRY(Fork([&](int /*report_fd*/) {
    const int fd = open(path.c_str(), O_RDONLY);
    struct stat status = {};
    _exit(fd >= 0 && fstat(fd, &status) == 0 && (S_ISBLK(status.st_mode) ? fsync : syncfs)(fd) == 0
              ? 0
              : errno);
  }));
  const auto problem = task.child.Wait(DeadlineOf(call), call.stop);
  if (!problem) return Retry("syncing {}: its filesystem does not answer", path);
  return *problem == 0 ? Result<void>() : OsError("syncing", path.str(), *problem);
}

}  // namespace csi_shim
