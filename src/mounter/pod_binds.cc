#include "mounter/pod_binds.h"

#include <tuple>

#include "os/bind_release.h"

namespace csi_shim {

Result<void> UnmountPodBinds(const MountTable& mounts, const PodUse& use, const Call& call) {
  // Kubelet keeps a raw device open through a loop device on its bind.
  if (use.block_link) CSI_TRY(DetachLoopDevicesOn(use.binds));
  const MountList binds = CSI_TRY(mounts.AtOrUnder(use.binds));
  for (auto bind = binds.rbegin(); bind != binds.rend(); ++bind) {
    // A propagated twin has gone with the mount before it.
    if (CSI_TRY(mounts.Find(bind->mount_point))) CSI_TRY(UnmountInChild(bind->mount_point, call));
  }
  return {};
}

// A subPath's mount point is <container>/<index>: a directory or a file.
Result<void> RemovePodBindMountPoints(Disk& disk, const PodUse& use) {
  if (CSI_TRY(disk.KindOf(use.binds)) != FileKind::kDirectory) return {};
  const auto containers = CSI_TRY(disk.List(use.binds));
  for (const std::string& container : containers) {
    const AbsolutePath directory = use.binds / container;
    if (CSI_TRY(disk.KindOf(directory)) != FileKind::kDirectory) continue;
    const auto indexes = CSI_TRY(disk.List(directory));
    for (const std::string& index : indexes) {
      const AbsolutePath path = directory / index;
      const bool is_file = CSI_TRY(disk.KindOf(path)) == FileKind::kEmptyFile;
      std::ignore = is_file ? disk.Unlink(path) : disk.RemoveEmptyDirectory(path);
    }
    std::ignore = disk.RemoveEmptyDirectory(directory);
  }
  std::ignore = disk.RemoveEmptyDirectory(use.binds);
  return {};
}

}  // namespace csi_shim
