#include "base/table.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "cli/volume_listing.h"
#include "store/volume_reader.h"

namespace csi_shim::cli {
namespace {

Result<int> RunStats(Invocation& invocation) {
  const VolumeId volume = CSI_TRY(invocation.FindVolume(invocation.arguments().Get(kVolume)));
  const VolumeStats stats =
      CSI_TRY(invocation.mounter().Stats(volume, {invocation.call(), invocation.endpoints()}));
  std::vector<Row> rows = {{"", "TOTAL", "USED", "AVAILABLE"}};
  if (const auto& bytes = stats.bytes) {
    rows.push_back(
        {"space", FormatSize(bytes->total), FormatSize(bytes->used), FormatSize(bytes->available)});
  }
  if (const auto& inodes = stats.inodes) {
    rows.push_back({"inodes", std::to_string(inodes->total), std::to_string(inodes->used),
                    std::to_string(inodes->available)});
  }
  std::string condition = "not reported";
  if (stats.condition) {
    condition = stats.condition->abnormal ? "abnormal" : "normal";
    if (!stats.condition->message.empty()) condition += ": " + Printable(stats.condition->message);
  }
  const VolumeKey key = CSI_TRY(VolumeKey::Of(volume));
  const auto pending = CSI_TRY(ReadVolume(invocation.engine().root(), key)).pending_size;
  return invocation.Print(StatsDocument(volume, stats, pending),
                          fmt::format("{}condition: {}{}", FormatTable(std::move(rows)), condition,
                                      pending ? "\n" + DescribePendingGrowth(*pending) : ""));
}

}  // namespace

Command StatsCommand() {
  return {"stats",   kLookingGroup,  "Ask the driver for a volume's usage and condition",
          {kVolume}, {"stats data"}, RunStats};
}

}  // namespace csi_shim::cli
