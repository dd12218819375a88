#include "volume_plugin/in_volume.h"

#include <sys/stat.h>

#include "mounter/holders.h"
#include "os/forked_task.h"

namespace csi_shim::plugin {

Result<HolderNames> ContainersOf(const MounterParts& parts, const VolumeId& volume,
                                 const AbsolutePath& target) {
  auto ours = CSI_TRY(parts.mounts.Find(target));
  // A container keeps its copy of a target that we have lost.
  if (!ours)
    ours =
        CSI_TRY(parts.mounts.Find(parts.root.layout().StagingPath(CSI_TRY(VolumeKey::Of(volume)))));
  if (!ours) return HolderNames();
  return FindMounts(
      parts.mounts, [&](const MountEntry& mount) { return ShowsPartOf(mount, *ours); },
      [&](const MountEntry& mount) { return IsAccountedFor(parts, mount); });
}

Result<void> MakeDirectoryInVolume(const AbsolutePath& path, mode_t mode, const Call& call) {
  const ForkedTask task = CSI_TRY(Fork([&](int report_fd) {
    umask(0);
    struct stat status = {};
    int problem = mkdir(path.c_str(), mode) == 0 ? 0 : errno;
    // An engine would follow a symlink out of the volume.
    if (lstat(path.c_str(), &status) == 0) problem = S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
    if (write(report_fd, &problem, sizeof problem) < 0) _exit(1);
  }));
  int problem = 0;
  if (WaitUntilReadable({task.reports.get()}, DeadlineOf(call), call.stop).empty() ||
      read(task.reports.get(), &problem, sizeof problem) != sizeof problem) {
    return Retry("making {}: its filesystem does not answer", path);
  }
  return problem == 0 ? Result<void>() : OsError("making", path.str(), problem);
}

}  // namespace csi_shim::plugin
