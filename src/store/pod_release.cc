#include "store/pod_release.h"

#include <tuple>

#include "os/bind_release.h"
#include "store/locked_volume.h"
#include "store/record_codec.h"
#include "store/target_links.h"
#include "store/volume_files.h"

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

Result<void> LockedVolume::RememberReleased(const Target& target) {
  if (!target.record) return Refused("no record names its volume");
  const AbsolutePath& path = target.record->path;
  const auto path_lock =
      CSI_TRY(LockTargetPath(*root_, path, {.timeout = std::chrono::seconds(1)}));
  CSI_TRY(WriteClaim(path));
  return Save(Own(target.path_hash, volume_files::kReleasedSuffix), EncodeRecord(*target.record));
}

Result<void> LockedVolume::ReleasePodTarget(Target& target) {
  const PodUse use = target.pod.value();
  // This lets a repeated unmount finish, but a full disk must not stop a teardown.
  if (RememberReleased(target)) target.pod.reset();
  if (use.block_link) {
    // The record is the stage's too, and goes with that. The pod is gone when its files are.
    if (CSI_TRY(disk().ReadLink(*use.block_link))) CSI_TRY(disk().Unlink(*use.block_link));
    if (CSI_TRY(disk().KindOf(use.binds)) == FileKind::kEmptyFile)
      CSI_TRY(disk().Unlink(use.binds));
  } else {
    CSI_TRY(disk().Unlink(use.record_file));
    CSI_TRY(disk().Sync(use.record_file.Parent()));
    std::ignore = disk().RemoveEmptyDirectory(use.record_file.Parent());
  }
  target.released = true;
  return {};
}

}  // namespace csi_shim
