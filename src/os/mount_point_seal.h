// The real disk's side of Disk::Seal and its siblings, whose contracts these have.
#pragma once

#include "model/disk.h"

namespace csi_shim {

Result<void> SealMountPoint(Disk& disk, const MountPoint& mount_point);
Result<void> UnsealMountPoint(const AbsolutePath& path);
Result<std::vector<std::string>> ListBeneathMounts(const Disk& disk, const AbsolutePath& directory);
Result<SealState> ReadSealState(const AbsolutePath& path);

}  // namespace csi_shim
