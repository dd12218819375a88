// What sysfs and /dev say of block devices, and of the filesystems that have none. These are Host's
// functions of the same names, where it has them.
#pragma once

#include "model/host.h"

namespace csi_shim::sysfs {

Result<std::vector<BlockDevice>> DisksOf(const MountEntry& mount);
Result<FilesystemInstance> InstanceOf(const MountEntry& mount, const AbsolutePath& path);
Result<Life> LifeOf(dev_t filesystem, std::string_view token);
Result<bool> IsOpenExclusively(const BlockDevice& device);
Result<std::optional<RawDevice>> DeviceAt(const AbsolutePath& path);
Result<std::vector<BlockDevice>> ListDisks();
Result<std::map<std::string, dev_t>> PartitionsOf(dev_t number);
Result<bool> HasVanished(const BlockDevice& device);
Result<std::string> FaultOf(dev_t number);

}  // namespace csi_shim::sysfs

namespace csi_shim {

// The number of the block device at or linked from `path`. Does not wait for a filesystem.
Result<std::optional<dev_t>> BlockDeviceAt(const AbsolutePath& path);
// The same, for a report that can do without.
std::optional<dev_t> KnownBlockDeviceAt(const AbsolutePath& path);
// See FilesystemInstance.
Result<std::uint64_t> FilesIdOf(const std::string& path);
// Such as "nvme1n1". Empty if sysfs does not show it.
std::string KernelNameOf(dev_t number);

}  // namespace csi_shim
