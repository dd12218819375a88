#include "loop_driver/filesystem.h"

#include <fcntl.h>

#include "base/text.h"
#include "os/process.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

constexpr int kErrorsCorrected = 1;

Result<void> RunTool(const std::vector<std::string>& arguments, int highest_success = 0,
                     bool dies_with_us = false) {
  const ProgramResult result =
      CSI_TRY(RunProgram({.arguments = arguments, .dies_with_us = dies_with_us},
                         Call{.timeout = std::chrono::hours(24)}));
  if (result.exit_code <= highest_success) return {};
  // Some print their version first and some their usage last, so neither end alone is the reason.
  constexpr std::size_t kLongestQuote = 300;
  const std::string_view said = Trim(result.err.empty() ? result.out : result.err);
  return Failed("{} exited with {}: {}", arguments.front(), result.exit_code,
                ReplaceAll(said.substr(0, kLongestQuote), "\n", " "));
}

}  // namespace

bool IsSupportedFilesystem(std::string_view type) { return type == "ext4" || type == "xfs"; }

std::int64_t SmallestSizeFor(std::string_view type) {
  constexpr std::int64_t kMebibyte = 1 << 20;
  return type == "xfs" ? 300 * kMebibyte : kMebibyte;
}

Result<void> MakeFilesystem(std::string_view type, const AbsolutePath& device) {
  // No blocks are reserved for root: all of the volume is the workload's.
  CSI_TRY(type == "xfs"
              ? RunTool({"mkfs.xfs", "-q", "-f", "-K", device.str()})
              : RunTool({"mkfs.ext4", "-q", "-F", "-m", "0", "-E", "nodiscard", device.str()}));
  return SystemDisk().Sync(device);
}

Result<void> RepairIfMarked(const AbsolutePath& device) {
  return RunTool({"e2fsck", "-p", device.str()}, kErrorsCorrected);
}

Result<void> GrowUnmounted(const AbsolutePath& device) {
  CSI_TRY(RunTool({"e2fsck", "-f", "-p", device.str()}, kErrorsCorrected));
  CSI_TRY(RunTool({"resize2fs", device.str()}));
  CSI_TRY(SystemDisk().Sync(device));
  // A write that found no room under a thin volume may not have failed resize2fs.
  return RunTool({"e2fsck", "-f", "-n", device.str()});
}

Result<void> CopyDirectory(const AbsolutePath& directory, const AbsolutePath& copy) {
  // An orphan would go on writing into the draft that the next attempt makes.
  CSI_TRY(RunTool({"cp", "--archive", "--one-file-system", "--reflink=auto",
                   "--no-target-directory", directory.str(), copy.str()},
                  0, /*dies_with_us=*/true));
  const UniqueFd copied(open(copy.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return copied && syncfs(copied.get()) == 0 ? Result<void>() : OsError("syncing", copy.str());
}

Result<bool> HasChangedSince(const AbsolutePath& path, timespec time) {
  const std::string since = fmt::format("@{}.{:09}", time.tv_sec, time.tv_nsec);
  const ProgramResult found =
      CSI_TRY(RunProgram({.arguments = {"find", path.str(), "-xdev", "-ignore_readdir_race",
                                        "-newerct", since, "-print", "-quit"}},
                         Call{.timeout = std::chrono::hours(24)}));
  if (found.out.empty() && found.exit_code != 0) return Failed("find: {}", Trim(found.err));
  return !found.out.empty();
}

Result<void> GrowMounted(std::string_view type, const AbsolutePath& device,
                         const AbsolutePath& mount_point) {
  if (type == "xfs") return RunTool({"xfs_growfs", "-d", mount_point.str()});
  return RunTool({"resize2fs", device.str()});
}

}  // namespace csi_shim::loop
