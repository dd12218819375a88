#include "loop_driver/freeze.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>
#include <tuple>

#include "os/forked_task.h"
#include "os/frozen_filesystems.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

// It is there from before the freeze until after the thaw. A reboot thaws, so it needs no fsync.
AbsolutePath FrozenNoteOf(const Volume& volume) { return volume.directory() / "frozen"; }

// Runs in the helper. It reports the freeze's errno, and thaws at SIGUSR1, which our death sends.
void FreezeUntilSignalled(const MountEntry& mount, const AbsolutePath& note, int report_fd) {
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  prctl(PR_SET_PDEATHSIG, SIGUSR1);

  const UniqueFd root(open(mount.mount_point.c_str(), O_RDONLY | O_DIRECTORY));
  struct stat status = {};
  int problem = root && fstat(root.get(), &status) == 0 ? 0 : errno;
  // After an unmount the path shows the host's own disk, which must never be frozen.
  if (problem == 0 && status.st_dev != mount.device) problem = ESTALE;
  if (problem == 0 && ioctl(root.get(), FIFREEZE, 0) != 0) problem = errno;
  if (problem != 0) unlink(note.c_str());
  std::ignore = write(report_fd, &problem, sizeof problem);
  if (problem != 0) return;

  while (sigwaitinfo(&signals, nullptr) != SIGUSR1) {
  }
  if (ioctl(root.get(), FITHAW, 0) == 0 || errno == EINVAL) unlink(note.c_str());
}

}  // namespace

Result<void> WhileFrozen(const Volume& volume, const MountEntry& mount,
                         const std::function<Result<void>()>& work) {
  const AbsolutePath note = FrozenNoteOf(volume);
  CSI_TRY(SystemDisk().Write(note, "", {}));
  ForkedTask helper =
      CSI_TRY(Fork([&](int report_fd) { FreezeUntilSignalled(mount, note, report_fd); }));
  int problem = ECHILD;
  std::ignore = TEMP_FAILURE_RETRY(read(helper.reports.get(), &problem, sizeof problem));

  Result<void> done = problem == 0 || problem == EBUSY
                          ? work()
                          : OsError("freezing", mount.mount_point.str(), problem)
                                .WithHint("unmount the volume, and copy it then");
  helper.child.Signal(SIGUSR1);
  helper.child.Wait(TimePoint::max());
  if (CSI_TRY(SystemDisk().KindOf(note)) == FileKind::kMissing) return done;
  return Retry("the helper that froze {} did not thaw it", mount.mount_point);
}

Result<void> ThawIfLeftFrozen(const Presence& presence) {
  const AbsolutePath note = FrozenNoteOf(presence.volume());
  if (CSI_TRY(SystemDisk().KindOf(note)) == FileKind::kMissing) return {};
  if (const auto mount = CSI_TRY(presence.AnyMount())) CSI_TRY(ThawFilesystem(mount->mount_point));
  return SystemDisk().Unlink(note);
}

}  // namespace csi_shim::loop
