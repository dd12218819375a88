#include "flex/filesystem.h"

#include <sys/statfs.h>

#include <tuple>

#include "base/text.h"
#include "base/units.h"
#include "os/forked_task.h"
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

// Gives its standard output.
Result<std::string> RunTool(const std::vector<std::string>& command, const Call& call) {
  ProgramResult ran = CSI_TRY(RunProgram({.arguments = command}, call));
  if (ran.exit_code == 0) return std::move(ran.out);
  return Failed("{} exited with {}: {}", command.front(), ran.exit_code, Trim(ran.err));
}

Result<void> RunMount(const std::vector<std::string>& how, const std::string& source,
                      const AbsolutePath& target, bool read_only, const Call& call) {
  // --rw forbids falling back on a read-only mount.
  std::vector<std::string> command = {"mount", "--no-mtab", "--internal-only",
                                      read_only ? "--read-only" : "--rw"};
  command.insert(command.end(), how.begin(), how.end());
  command.insert(command.end(), {"--", source, target.str()});
  CSI_TRY(RunTool(command, call));
  return {};
}

// What libblkid finds on the device, such as TYPE and USAGE. Empty if it finds nothing.
Result<StringMap> ProbeDevice(const std::string& device, const Call& call) {
  constexpr int kNothingFound = 2;
  const ProgramResult ran =
      CSI_TRY(RunProgram({{"blkid", "--probe", "--output", "export", "--", device}}, call));
  if (ran.exit_code != 0 && (ran.exit_code != kNothingFound || !ran.err.empty())) {
    return Failed("probing {}: blkid exited with {}: {}", device, ran.exit_code, Trim(ran.err));
  }
  StringMap found;
  for (const std::string_view line : Split(ran.out, '\n')) {
    const auto pieces = Split(line, '=');
    if (pieces.size() == 2 && pieces[0] != "DEVNAME") found.emplace(pieces[0], pieces[1]);
  }
  return found;
}

}  // namespace

Result<void> MountDevice(const std::string& device, const AbsolutePath& target,
                         const std::string& fs_type, bool read_only, const Call& call) {
  StringMap content = CSI_TRY(ProbeDevice(device, call));
  const std::string type = content.contains("TYPE") ? content["TYPE"] : content["PTTYPE"];
  if (type.empty()) {
    return Refused("{} is blank, and csi-shim never formats a device on a driver's behalf", device)
        .WithHint("attach the volume and run mkfs on it, or have the driver's mountdevice do that");
  }
  // The ext4 driver also mounts its forerunners.
  const bool fits =
      fs_type.empty() || fs_type == type || (fs_type == "ext4" && type.starts_with("ext"));
  if (content["USAGE"] != "filesystem" || !fits) {
    return Refused("{} holds {}, not {}", device, type,
                   fs_type.empty() ? "a filesystem" : Quoted(fs_type));
  }
  std::vector<std::string> how = {"--types", fs_type.empty() ? type : fs_type};
  // A restore or a clone has its source's UUID.
  if (type == "xfs") how.insert(how.end(), {"--options", "nouuid"});
  return RunMount(how, device, target, read_only, call);
}

Result<void> BindDirectory(const AbsolutePath& source, const AbsolutePath& target, bool read_only,
                           const Call& call) {
  return RunMount({"--options", "bind"}, source.str(), target, read_only, call);
}

Result<void> GrowToFillDevice(const MountEntry& mount, std::int64_t bytes, const Call& call) {
  const std::vector<std::string> command = CSI_TRY(GrowCommand(mount));
  const std::string measured = CSI_TRY(RunTool({"blockdev", "--getsize64", mount.source}, call));
  if (const auto size = ParseInteger<std::int64_t>(Trim(measured)).value_or(0); size < bytes) {
    return Failed("{} still has only {}", mount.source, FormatSize(size))
        .WithHint("grow the storage behind it, then repeat this");
  }
  CSI_TRY(RunTool(command, call));
  return {};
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
