#include "flex/filesystem.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>

#include <tuple>

#include "base/text.h"
#include "base/units.h"
#include "os/device_content.h"
#include "os/forked_task.h"
#include "os/mount_operations.h"
#include "os/process.h"

namespace csi_shim::flex {
namespace {

Result<std::vector<std::string>> GrowCommand(const MountEntry& mount) {
  using Words = std::vector<std::string>;
  if (mount.fs_type.starts_with("ext")) return Words{"resize2fs", mount.source};
  if (mount.fs_type == "xfs") return Words{"xfs_growfs", "-d", mount.mount_point.str()};
  if (mount.fs_type == "btrfs") {
    return Words{"btrfs", "filesystem", "resize", "max", mount.mount_point.str()};
  }
  return Failed("the driver does not support expandfs, and csi-shim cannot grow {}", mount.fs_type);
}

Result<std::int64_t> SizeOfDevice(const std::string& device) {
  const UniqueFd fd(open(device.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::int64_t bytes = 0;
  if (!fd || ioctl(fd.get(), BLKGETSIZE64, &bytes) != 0) return OsError("measuring", device);
  return bytes;
}

}  // namespace

Result<void> MountDevice(const std::string& device, const AbsolutePath& target,
                         const std::string& fs_type, bool read_only) {
  const DeviceContent content = CSI_TRY(ProbeDeviceContent(device));
  if (content.kind == DeviceContent::Kind::kBlank) {
    return Refused("{} is blank, and csi-shim never formats a device on a driver's behalf", device)
        .WithHint("attach the volume and run mkfs on it, or have the driver's mountdevice do that");
  }
  // The ext4 driver also mounts its forerunners.
  const bool fits = fs_type.empty() || fs_type == content.type ||
                    (fs_type == "ext4" && content.type.starts_with("ext"));
  if (content.kind != DeviceContent::Kind::kFilesystem || !fits) {
    return Refused("{} holds {}, not {}", device, content.type,
                   fs_type.empty() ? "a filesystem" : Quoted(fs_type));
  }
  return MountFilesystem(device, target, fs_type.empty() ? content.type : fs_type,
                         {read_only ? "ro" : "rw"});
}

Result<void> GrowToFillDevice(const MountEntry& mount, std::int64_t bytes, const Call& call) {
  const std::vector<std::string> command = CSI_TRY(GrowCommand(mount));
  if (const std::int64_t size = CSI_TRY(SizeOfDevice(mount.source)); size < bytes) {
    return Failed("{} still has only {}", mount.source, FormatSize(size))
        .WithHint("grow the storage behind it, then repeat this");
  }
  const ProgramResult ran = CSI_TRY(RunProgram({.arguments = command}, call));
  if (ran.exit_code == 0) return {};
  return Failed("{} exited with {}: {}", command.front(), ran.exit_code, Trim(ran.err));
}

Result<VolumeStats> MeasureFilesystem(const AbsolutePath& path, const Call& call) {
  struct {
    struct statfs usage;
    int os_error;
  } answer = {};
  const ForkedTask task = CSI_TRY(Fork([&](int report_fd) {
    answer.os_error = statfs(path.c_str(), &answer.usage) == 0 ? 0 : errno;
    std::ignore = write(report_fd, &answer, sizeof answer);
  }));
  if (WaitUntilReadable({task.reports.get()}, DeadlineOf(call), call.stop).empty() ||
      read(task.reports.get(), &answer, sizeof answer) != sizeof answer) {
    return Retry("the filesystem at {} does not answer", path);
  }
  if (answer.os_error != 0) return OsError("measuring", path.str(), answer.os_error);

  const auto amounts = [](std::uint64_t unit, std::uint64_t total, std::uint64_t free,
                          std::uint64_t available) {
    return Amounts{static_cast<std::int64_t>(total * unit),
                   static_cast<std::int64_t>((total - free) * unit),
                   static_cast<std::int64_t>(available * unit)};
  };
  const struct statfs& usage = answer.usage;
  return VolumeStats{
      .bytes = amounts(usage.f_frsize, usage.f_blocks, usage.f_bfree, usage.f_bavail),
      .inodes = amounts(1, usage.f_files, usage.f_ffree, usage.f_ffree)};
}

}  // namespace csi_shim::flex
