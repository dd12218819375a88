// LockedVolume's work on the targets that a kubelet recorded.
#include <tuple>

#include "store/locked_volume.h"
#include "store/record_codec.h"
#include "store/target_claims.h"
#include "store/volume_files.h"

namespace csi_shim {

Result<void> LockedVolume::RememberReleased(const Target& target) {
  if (!target.record) return Refused("no record names its volume");
  const AbsolutePath& path = target.record->path;
  const auto path_lock =
      CSI_TRY(LockTargetPath(*root_, path, {.timeout = std::chrono::seconds(1)}));
  CSI_TRY(WriteClaim(*root_, path, state_.key));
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
