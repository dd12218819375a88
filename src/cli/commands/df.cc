#include "base/table.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/json.h"
#include "cli/options.h"
#include "cli/volume_listing.h"
#include "library/usage.h"

namespace csi_shim::cli {
namespace {

Row UsageRow(const VolumeStatus& status, const VolumeStats& stats, const std::string& users) {
  Row row = UsageCells(stats.bytes, stats.inodes);
  row.insert(row.begin(), !status.name.empty() ? status.name
                          : status.volume      ? status.volume->handle
                                               : "?");
  row.push_back(users);
  return row;
}

Result<int> RunDf(Invocation& invocation) {
  CSI_TRY(invocation.FallBackOnKubeletsRoot());
  std::vector<VolumeStatus> mounted;
  std::vector<AbsolutePath> paths;
  for (VolumeStatus& status : CSI_TRY(GatherVolumes(invocation, /*all=*/false))) {
    const auto path = WhereToMeasure(invocation.engine().parts().mounts, ReportOf(status));
    if (!path) continue;
    paths.push_back(*path);
    mounted.push_back(std::move(status));
  }
  std::vector<VolumeStats> stats =
      MeasureInKernel(paths, AtMost(invocation.call(), std::chrono::seconds(1)));
  const Call briefly = {.deadline = DeadlineOf(AtMost(invocation.call(), std::chrono::seconds(2))),
                        .stop = invocation.call().stop};
  AskDriversForStats(invocation.mounter(), mounted, {briefly}, stats);

  const PodNamer namer = CSI_TRY(PodNamer::Read(invocation.engine()));
  Json list = Json::array();
  std::vector<Row> rows = {{"VOLUME", "SIZE", "USED", "AVAILABLE", "USE", "INODES", "USED BY"}};
  std::string remarks;
  for (std::size_t i = 0; i < mounted.size(); ++i) {
    Json& entry = list.emplace_back(Json::parse(StatsDocument(
        mounted[i].volume.value_or(VolumeId()), stats[i], mounted[i].state.pending_size)));
    entry.update(
        {{"name", OrNull(mounted[i].name)}, {"path", paths[i].str()}, {"pods", Json::array()}});
    std::vector<std::string> pods;
    for (const TargetStatus& target : mounted[i].targets) {
      const auto use = namer.UseOf(target.target);
      if (!use) continue;
      const auto [space, name] = SplitName(namer.NameOf(target.target));
      entry["pods"].push_back({{"uid", use->pod_uid},
                               {"namespace", OrNull(space)},
                               {"name", OrNull(name)},
                               {"volumeName", use->name}});
      pods.push_back("pod " + (name.empty() ? use->pod_uid : namer.NameOf(target.target)));
    }
    rows.push_back(
        UsageRow(mounted[i], stats[i], pods.empty() ? paths[i].str() : Join(pods, ", ")));
    if (stats[i].condition && stats[i].condition->abnormal)
      remarks += "\n" + Printable(rows.back().front() + ": " + stats[i].condition->message);
  }
  return invocation.Print(Dump({{"volumes", list}}), mounted.empty()
                                                         ? "no volume is mounted"
                                                         : FormatTable(std::move(rows)) + remarks);
}

}  // namespace

Command DfCommand() {
  return {"df",
          kLookingGroup,
          "Show how full each mounted volume is",
          {kOfKubelet},
          {"df", "df --root /var/lib/kubelet --json"},
          RunDf};
}

}  // namespace csi_shim::cli
