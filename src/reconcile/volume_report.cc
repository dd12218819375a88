#include "reconcile/volume_report.h"

#include <map>

#include "base/text.h"
#include "store/desired_mounts.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

std::string DescribeTrouble(const VolumeStatus& status, const Observed& observed) {
  std::vector<std::string> troubles;
  if (!status.problem.empty()) troubles.push_back(status.problem);
  for (const auto& [path, health] : observed.sick_mounts) {
    if (Describe(path, health) != status.problem) troubles.push_back(Describe(path, health));
  }
  if (!observed.ailment.empty()) troubles.push_back(observed.ailment);
  if (observed.seems_detached) troubles.emplace_back("the driver says that it is not attached");
  if (!observed.notice.empty()) troubles.push_back(observed.notice);
  return Join(troubles, "; ");
}

}  // namespace

std::string VolumeReport::ErrorAt(const AbsolutePath& target) const {
  const auto found = errors.find(errors.contains("") ? "" : target.str());
  return found == errors.end() ? "" : found->second;
}

VolumeReport ReportOf(const VolumeStatus& status, const Observed& observed) {
  const VolumeState& state = status.state;
  const auto& errors = observed.errors;
  VolumeReport report = {.key = state.key,
                         .volume = status.volume,
                         .staging_path = state.staging_path.str(),
                         .state = status.summary,
                         .in_use = status.in_use,
                         .problem = DescribeTrouble(status, observed),
                         .last_error = errors.empty() ? status.last_error : errors.begin()->second,
                         .errors = errors};
  if (state.stage.body) report.endpoint = state.stage.body->settings.endpoints.node;
  const auto& staged = state.stage.identity;
  report.is_diskless = staged && staged->root.IsRoot() && !staged->device;
  if (state.attachment.phase == Phase::kDone || state.attachment.phase == Phase::kAbsent) {
    report.attached = state.attachment.phase == Phase::kDone;
  }
  for (const auto& [target, summary, mount] : status.targets) {
    report.targets.push_back({.state = summary});
    if (const auto& record = target.body) {
      report.targets.back() = {record->path.str(), summary, record->options.read_only,
                               record->owner};
    }
  }
  return report;
}

void AddDesired(VolumeStatus& status, const DesiredMount& mount) {
  const MountRequest& request = mount.request;
  status.volume = request.volume;
  if (!status.IsPresent()) status.summary = ListedState::kPending;
  const Target* known = status.state.FindTarget(request.target);
  if (known != nullptr && (!known->released || status.state.Users().empty())) return;
  Target pending;
  pending.body = {request.volume, request.target, mount.owner, request.target_options};
  status.targets.push_back({pending, ListedState::kPending});
}

Result<void> AddAllDesired(const StateRoot& root, std::vector<VolumeStatus>& volumes,
                           const std::optional<VolumeId>& only) {
  const std::vector<StoredDesired> entries = CSI_TRY(ReadDesired(root, only ? only->handle : ""));
  std::map<VolumeKey, std::size_t> positions;
  for (std::size_t i = 0; i < volumes.size(); ++i) positions.emplace(volumes[i].state.key, i);
  for (const StoredDesired& entry : entries) {
    if (!entry.body || entry.withdrawn || (only && only != entry.body->request.volume)) continue;
    const VolumeKey key = CSI_TRY(VolumeKey::Of(entry.body->request.volume));
    const auto [position, is_new] = positions.emplace(key, volumes.size());
    if (is_new) volumes.push_back({EmptyState(root.layout(), key)});
    AddDesired(volumes[position->second], *entry.body);
  }
  return {};
}

}  // namespace csi_shim
