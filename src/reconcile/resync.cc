#include "reconcile/resync.h"

#include <map>
#include <set>

namespace csi_shim {
namespace {

std::vector<AbsolutePath> MountPointsOf(const MountTable& mounts, const VolumeReport& report) {
  std::vector<AbsolutePath> found;
  const auto add = [&](const std::string& text) {
    const auto path = AbsolutePath::Parse(text);
    if (!path) return;
    if (const auto mount = mounts.Find(*path); mount && *mount) found.push_back(*path);
  };
  add(report.staging_path);
  for (const TargetReport& target : report.targets) {
    if (target.state != TargetSummary::kPending && target.state != TargetSummary::kReleased)
      add(target.path);
  }
  return found;
}

}  // namespace

Result<std::vector<VolumeKey>> Resync(const ReconcileParts& parts, const Reconciler& reconciler,
                                      std::stop_token stop) {
  // What is wanted or reported, and has no records, always needs a look.
  const std::vector<VolumeKey> wished = parts.desired.Keys();
  std::set<VolumeKey> keys(wished.begin(), wished.end());
  for (const auto& report : parts.feed.All()) keys.insert(report->key);
  const std::vector<VolumeStatus> volumes = CSI_TRY(ListVolumes(parts.mounter.parts()));
  for (const VolumeStatus& status : volumes) {
    if (stop.stop_requested()) break;
    if (reconciler.NeedsLook(status)) {
      keys.insert(status.state.key);
    } else {
      keys.erase(status.state.key);
    }
  }
  return std::vector(keys.begin(), keys.end());
}

Result<std::vector<VolumeKey>> ProbeMounts(const ReconcileParts& parts, std::stop_token stop) {
  const MounterParts& node = parts.mounter.parts();
  const TimePoint asked = parts.clock.Now();
  const auto reports = parts.feed.All();
  std::vector<AbsolutePath> paths;
  std::vector<const VolumeKey*> owners;
  for (const auto& report : reports) {
    for (AbsolutePath& path : MountPointsOf(node.mounts, *report)) {
      paths.push_back(std::move(path));
      owners.push_back(&report->key);
    }
  }
  constexpr Duration kHungAfter = std::chrono::seconds(3);
  const auto health =
      CSI_TRY(node.host.Probe(paths, {.timeout = kHungAfter, .stop = std::move(stop)}));
  std::map<VolumeKey, std::map<AbsolutePath, MountHealth>> sick;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (health[i].state != MountHealth::State::kHealthy) sick[*owners[i]][paths[i]] = health[i];
  }

  std::vector<VolumeKey> keys;
  for (const auto& report : reports) {
    if (!sick.contains(report->key) && parts.observations.Of(report->key).sick_mounts.empty())
      continue;
    parts.observations.Update(report->key, [&](Observed& observed) {
      if (observed.mounts_changed < asked) observed.sick_mounts = sick[report->key];
    });
    keys.push_back(report->key);
  }
  return keys;
}

}  // namespace csi_shim
