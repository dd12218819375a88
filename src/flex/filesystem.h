// The work on filesystems that a FlexVolume driver can leave to its caller. All of it runs in child
// processes, which are abandoned at the deadline if a device or a filesystem hangs.
#pragma once

#include <cstdint>
#include <string>

#include "model/driver.h"
#include "model/mount_table.h"

namespace csi_shim::flex {

// Never formats: a blank device is refused. An empty `fs_type` takes what the device has.
Result<void> MountDevice(const std::string& device, const AbsolutePath& target,
                         const std::string& fs_type, bool read_only, const Call& call);

Result<void> BindDirectory(const AbsolutePath& source, const AbsolutePath& target, bool read_only,
                           const Call& call);

// Grows an ext, xfs or btrfs filesystem to fill its device, which must have at least `bytes`.
Result<void> GrowToFillDevice(const MountEntry& mount, std::int64_t bytes, const Call& call);

Result<VolumeStats> MeasureFilesystem(const AbsolutePath& path, const Call& call);

}  // namespace csi_shim::flex
