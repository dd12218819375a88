#include "loop_driver/filesystem.h"

#include "base/text.h"
#include "os/process.h"

namespace csi_shim::loop {
namespace {

Result<void> RunTool(const std::vector<std::string>& arguments, int highest_success = 0) {
  const ProgramResult result =
      CSI_TRY(RunProgram({.arguments = arguments}, Call{.timeout = std::chrono::hours(24)}));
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
  if (type == "xfs") return RunTool({"mkfs.xfs", "-q", device.str()});
  // No blocks are reserved for root: all of the volume is the workload's.
  return RunTool({"mkfs.ext4", "-q", "-m", "0", device.str()});
}

bool GrowsUnmounted(std::string_view type) { return type == "ext4"; }

Result<void> GrowUnmounted(const AbsolutePath& device) {
  constexpr int kErrorsCorrected = 1;
  CSI_TRY(RunTool({"e2fsck", "-f", "-p", device.str()}, kErrorsCorrected));
  return RunTool({"resize2fs", device.str()});
}

Result<void> GrowMounted(std::string_view type, const AbsolutePath& device,
                         const AbsolutePath& mount_point) {
  if (type == "xfs") return RunTool({"xfs_growfs", "-d", mount_point.str()});
  return RunTool({"resize2fs", device.str()});
}

}  // namespace csi_shim::loop
