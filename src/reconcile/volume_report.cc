#include "reconcile/volume_report.h"

#include <map>

#include "store/wanted_mounts.h"

namespace csi_shim {

VolumeReport ReportOf(const VolumeStatus& status) {
  const VolumeState& state = status.state;
  VolumeReport report = {.key = state.key,
                         .volume = status.volume,
                         .staging_path = state.staging_path.str(),
                         .state = status.summary,
                         .in_use = status.in_use,
                         .problem = status.problem,
                         .last_error = status.last_error};
  if (state.attach == Phase::kDone || state.attach == Phase::kAbsent) {
    report.attached = state.attach == Phase::kDone;
  }
  for (const auto& [target, summary] : status.targets) {
    report.targets.push_back({.state = summary});
    if (const auto& record = target.record) {
      report.targets.back() = {record->path.str(), summary, record->options.read_only,
                               record->owner};
    }
  }
  return report;
}

void AddWanted(VolumeStatus& status, const WantedMount& mount) {
  const MountRequest& request = mount.request;
  status.volume = request.volume;
  if (!status.IsPresent()) status.summary = VolumeSummary::kPending;
  if (status.state.FindTarget(request.target) != nullptr) return;
  const TargetRecord record = {request.volume, request.target, mount.owner, request.target_options};
  status.targets.push_back({{{.record = record}}, TargetSummary::kPending});
}

Result<void> AddAllWanted(const StateRoot& root, std::vector<VolumeStatus>& volumes) {
  const std::vector<StoredWish> wishes = CSI_TRY(ReadWishes(root));
  std::map<VolumeKey, std::size_t> positions;
  for (std::size_t i = 0; i < volumes.size(); ++i) positions.emplace(volumes[i].state.key, i);
  for (const StoredWish& wish : wishes) {
    if (!wish.record || wish.withdrawn) continue;
    const VolumeKey key = CSI_TRY(VolumeKey::Of(wish.record->request.volume));
    const auto [position, is_new] = positions.emplace(key, volumes.size());
    if (is_new) volumes.push_back({.state = {key, root.layout().StagingPath(key)}});
    AddWanted(volumes[position->second], *wish.record);
  }
  return {};
}

}  // namespace csi_shim
