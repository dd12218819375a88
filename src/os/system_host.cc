#include "os/system_host.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "os/group_walk.h"

namespace csi_shim {
namespace {

constexpr std::size_t kSysfsLimit = 4096;

std::string SysfsDirectoryOf(dev_t number) {
  return fmt::format("/sys/dev/block/{}:{}", major(number), minor(number));
}

std::uint64_t SequenceOf(dev_t number) {
  // A partition shares its disk's.
  for (const char* file : {"/diskseq", "/../diskseq"}) {
    if (const auto text = ReadFile(SysfsDirectoryOf(number) + file, kSysfsLimit)) {
      return ParseInteger<std::uint64_t>(Trim(*text)).value_or(0);
    }
  }
  return 0;
}

std::optional<std::string> DeviceFileOf(dev_t number) {
  const auto facts = ReadFile(SysfsDirectoryOf(number) + "/uevent", kSysfsLimit);
  if (!facts) return std::nullopt;
  constexpr std::string_view kName = "DEVNAME=";
  for (const std::string_view line : Split(*facts, '\n')) {
    if (!line.starts_with(kName)) continue;
    std::string path = fmt::format("/dev/{}", line.substr(kName.size()));
    if (BlockDeviceAt(path) == number) return path;
  }
  return std::nullopt;
}

}  // namespace

std::optional<dev_t> BlockDeviceAt(const std::string& path) {
  struct statx status = {};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &status) != 0 ||
      !S_ISBLK(status.stx_mode)) {
    return std::nullopt;
  }
  return makedev(status.stx_rdev_major, status.stx_rdev_minor);
}

Result<std::string> SystemHost::BootId() const {
  const std::string text = CSI_TRY(ReadFile("/proc/sys/kernel/random/boot_id", kSysfsLimit));
  return std::string(Trim(text));
}

std::optional<BlockDevice> SystemHost::DeviceOf(const MountEntry& mount) const {
  std::optional<dev_t> number = mount.device;
  // btrfs shows a made-up device number, and the real device as its source.
  if (major(mount.device) == 0) {
    number = mount.source.starts_with("/dev/") ? BlockDeviceAt(mount.source) : std::nullopt;
  }
  if (!number) return std::nullopt;
  return BlockDevice{*number, SequenceOf(*number)};
}

DeviceUse SystemHost::UseOf(const BlockDevice& device) const {
  if (access("/sys/dev/block", F_OK) != 0) return DeviceUse::kUnknown;
  const auto has_vanished = [&] {
    return access(SysfsDirectoryOf(device.number).c_str(), F_OK) != 0 ||
           (device.sequence != 0 && SequenceOf(device.number) != device.sequence);
  };
  if (has_vanished()) return DeviceUse::kFree;
  const auto file = DeviceFileOf(device.number);
  if (!file) return DeviceUse::kUnknown;
  const UniqueFd fd(open(file->c_str(), O_RDONLY | O_EXCL | O_NONBLOCK | O_CLOEXEC));
  const int problem = errno;
  if (fd || problem == ENXIO || has_vanished()) return DeviceUse::kFree;
  return problem == EBUSY ? DeviceUse::kBusy : DeviceUse::kUnknown;
}

Result<std::optional<bool>> SystemHost::IsReadOnlyDevice(const AbsolutePath& path) const {
  const auto number = BlockDeviceAt(path.str());
  if (!number) return std::nullopt;
  // sysfs has BLKROGET's answer, and needs no open of a device that may not respond.
  if (const auto flag = ReadFile(SysfsDirectoryOf(*number) + "/ro", kSysfsLimit)) {
    return Trim(*flag) == "1";
  }
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  int read_only = 0;
  if (!fd || ioctl(fd.get(), BLKROGET, &read_only) != 0) return OsError("asking", path.str());
  return read_only != 0;
}

Result<std::vector<MountHealth>> SystemHost::Probe(const std::vector<AbsolutePath>& mount_points,
                                                   const Call& call) const {
  return prober_.Probe(mount_points, call);
}

Result<void> SystemHost::GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                     const Call& call) {
  return GiveTreeToGroup(mount_point, group, call);
}

}  // namespace csi_shim
