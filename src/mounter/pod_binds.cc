#include "mounter/pod_binds.h"

#include <tuple>

#include "mounter/holders.h"
#include "os/bind_release.h"

namespace csi_shim {
namespace {

// A subPath's mount point is <container>/<index>: a directory or a file. What has content stays.
Result<void> RemoveSubPathMountPoints(Disk& disk, const AbsolutePath& binds) {
  const auto containers = CSI_TRY(disk.List(binds));
  for (const std::string& container : containers) {
    if (CSI_TRY(disk.KindOf(binds / container)) != FileKind::kDirectory) continue;
    const auto indexes = CSI_TRY(disk.List(binds / container));
    for (const std::string& index : indexes) {
      const AbsolutePath path = binds / container / index;
      const bool is_file = CSI_TRY(disk.KindOf(path)) == FileKind::kEmptyFile;
      std::ignore = is_file ? disk.Unlink(path) : disk.RemoveEmptyDirectory(path);
    }
    std::ignore = disk.RemoveEmptyDirectory(binds / container);
  }
  std::ignore = disk.RemoveEmptyDirectory(binds);
  return {};
}

}  // namespace

Result<void> UndoPodBinds(VolumeJob& job, const AbsolutePath& target) {
  const auto& use = job.state().FindTarget(target)->pod;
  if (!use) return {};
  // Kubelet keeps a raw device open through a loop device on its bind.
  if (use->block_link) CSI_TRY(DetachLoopDevicesOn(use->binds));
  const MountList binds = CSI_TRY(job.parts().mounts.AtOrUnder(use->binds));
  for (auto bind = binds.rbegin(); bind != binds.rend(); ++bind) {
    // A propagated twin has gone with the mount before it.
    if (!CSI_TRY(job.parts().mounts.Find(bind->mount_point))) continue;
    CSI_TRY(UnmountInChild(bind->mount_point, job.call()));
  }
  CSI_TRY(CheckPodBindsAreGone(job, target));
  Disk& disk = job.parts().root.disk();
  if (CSI_TRY(disk.KindOf(use->binds)) != FileKind::kDirectory) return {};
  return RemoveSubPathMountPoints(disk, use->binds);
}

Result<void> CheckPodBindsAreGone(const VolumeJob& job, const AbsolutePath& target) {
  const auto& use = job.state().FindTarget(target)->pod;
  return use ? CheckUnmountedEverywhere(job.parts(), use->binds) : Result<void>();
}

}  // namespace csi_shim
