#include "os/bind_release.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <climits>

#include "os/descriptor_io.h"
#include "os/forked_task.h"
#include "os/system_disk.h"

namespace csi_shim {

Result<void> UnmountInChild(const AbsolutePath& target, const Call& call, UnmountMode mode) {
  const int flags = UMOUNT_NOFOLLOW | (mode == UnmountMode::kPlain ? 0 : MNT_FORCE);
  const bool stays = mode == UnmountMode::kAbortOnly;
  ForkedTask task = CSI_TRY(Fork([&](int) {
    if (stays && open(target.c_str(), O_PATH | O_NOFOLLOW) < 0) _exit(errno);
    // Those whose requests have just failed take a moment to let go.
    for (int tries = mode == UnmountMode::kForce ? 100 : 0; umount2(target.c_str(), flags) != 0;
         --tries) {
      if (errno != EBUSY || tries == 0) _exit(stays && errno == EBUSY ? 0 : errno);
      usleep(10'000);
    }
    _exit(0);
  }));
  const auto problem = task.child.Wait(DeadlineOf(call), call.stop);
  if (!problem) return Retry("unmounting {}: its filesystem has not answered", target);
  if (*problem == 0) return {};
  const Error error = OsError("unmounting", target.str(), *problem);
  if (*problem != EBUSY) return error.As(ErrorCode::kRetry);
  return error.As(ErrorCode::kRefused).WithHint("stop the processes that use it");
}

Result<void> DetachLoopDevicesOn(const AbsolutePath& file) {
  const auto disks = CSI_TRY(SystemDisk().List(AbsolutePath() / "sys/block"));
  for (const std::string& name : disks) {
    const auto is_on_file = [&] {
      const auto backing = ReadFile(fmt::format("/sys/block/{}/loop/backing_file", name), PATH_MAX);
      return backing && *backing == file.str() + "\n";
    };
    if (!is_on_file()) continue;
    const std::string device = "/dev/" + name;
    const UniqueFd fd(open(device.c_str(), O_RDONLY | O_CLOEXEC));
    if (!fd) return OsError("opening", device).As(ErrorCode::kRetry);
    // Numbers are reused at once, and only while it is open does it stay the same device.
    if (is_on_file() && ioctl(fd.get(), LOOP_CLR_FD) != 0 && errno != ENXIO) {
      return OsError("detaching", device).As(ErrorCode::kRetry);
    }
  }
  return {};
}

}  // namespace csi_shim
