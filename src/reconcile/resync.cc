#include "reconcile/resync.h"

#include <algorithm>
#include <set>

#include "base/encoding.h"

namespace csi_shim {
namespace {

// The staging path, and the targets where something should be mounted.
std::vector<AbsolutePath> MountPointsOf(const VolumeReport& report) {
  std::vector<AbsolutePath> found;
  // A report's paths are clean already.
  const auto add = [&](std::string_view path) {
    if (!path.empty()) found.push_back(AbsolutePath() / path.substr(1));
  };
  add(report.staging_path);
  for (const TargetReport& target : report.targets) {
    if (target.state != ListedState::kPending && target.state != ListedState::kReleased)
      add(target.path);
  }
  return found;
}

// Of its directory, its records and its mounts. Format 1 changed only by way of the directory.
std::optional<std::uint64_t> StampOfVolume(const StateRoot& root, const VolumeReport& report) {
  if (report.state != ListedState::kStaged || !report.problem.empty()) return std::nullopt;
  const AbsolutePath own = root.layout().VolumeDirectory(report.key);
  std::vector<AbsolutePath> paths = MountPointsOf(report);
  paths.insert(paths.end(), {RecordBeside(paths.front()), own, own / kStageName});
  if (report.attached != false) paths.push_back(own / kAttachmentName);
  for (const TargetReport& target : report.targets) {
    if (target.state != ListedState::kPublished ||
        !root.disk().CheckReachable(AbsolutePath() / target.path.substr(1)))
      return std::nullopt;
    paths.push_back(own / Sha256Hex(target.path));
  }
  std::uint64_t sum = 0;
  for (const AbsolutePath& path : paths) {
    const auto stamp = root.disk().StampOf(path);
    if (!stamp) return std::nullopt;
    sum = 31 * sum + *stamp;
  }
  return sum;
}

// A stamp covers no kubelet's records, no mounts below the staging path and no raw device's disk.
bool StampCovers(const VolumeState& state) {
  const StagingMount* mount = state.ConfirmedMount();
  return state.stage.body && state.stage.body->settings.options.block != true &&
         (mount == nullptr || mount->shape != StagingShape::kBelow) &&
         std::ranges::none_of(state.targets,
                              [](const Target& target) { return target.pod.has_value(); });
}

}  // namespace

Result<std::vector<VolumeKey>> Resync(const ReconcileParts& parts, const Reconciler& reconciler,
                                      SoundVolumes& sound, std::stop_token stop) {
  const MounterParts& node = parts.mounter;
  // Stamps come before reading, so that a change between the two shows next time.
  SoundVolumes earlier = std::exchange(sound, {});
  SoundVolumes stamps;
  std::set<VolumeKey> keys;
  for (const auto& report : parts.feed.All()) {
    const auto stamp = StampOfVolume(node.root, *report);
    if (auto known = earlier.extract(report->key); known && known.mapped() == stamp) {
      sound.insert(sound.end(), std::move(known));
      continue;
    }
    keys.insert(report->key);
    if (stamp) stamps[report->key] = *stamp;
  }
  const auto is_sound = [&](const VolumeKey& key) { return sound.contains(key); };
  // What is desired or reported, and has no records, always needs a Reconcile.
  for (VolumeKey& key : parts.desired.Keys()) {
    if (!is_sound(key)) keys.insert(std::move(key));
  }

  const std::vector<VolumeStatus> volumes = CSI_TRY(ListVolumes(node, is_sound));
  for (const VolumeStatus& status : volumes) {
    if (stop.stop_requested()) break;
    const VolumeKey& key = status.state.key;
    if (reconciler.NeedsReconcile(status)) {
      keys.insert(key);
      sound.erase(key);
    } else {
      keys.erase(key);
      if (stamps.contains(key) && StampCovers(status.state)) sound[key] = stamps[key];
    }
  }
  // No file of the volume shows that its desired state has changed.
  for (const VolumeKey& key : parts.desired.UnconvergedKeys()) keys.insert(key);
  return std::vector(keys.begin(), keys.end());
}

Result<std::vector<VolumeKey>> ProbeMounts(const ReconcileParts& parts, std::stop_token stop) {
  const MounterParts& node = parts.mounter;
  const TimePoint asked = parts.clock.Now();
  const auto reports = parts.feed.All();
  std::vector<AbsolutePath> paths;
  std::vector<const VolumeReport*> owners;
  for (const auto& report : reports) {
    for (AbsolutePath& path : MountPointsOf(*report)) {
      paths.push_back(std::move(path));
      owners.push_back(report.get());
    }
  }
  const Call call = {.timeout = parts.call_timeout, .stop = std::move(stop)};
  const auto health = CSI_TRY(CheckHealth(node.kernel(), paths, AtMost(call, kHungAfter),
                                          [&](std::size_t i) { return owners[i]->is_diskless; }));
  std::map<VolumeKey, std::map<AbsolutePath, MountHealth>> sick;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (health[i].IsSound()) continue;
    // Where nothing is mounted, the ailment is that of the filesystem around it.
    const auto mount = node.mounts.Find(paths[i]);
    if (!mount || !*mount) continue;
    // A Reconcile sees for itself what ails a mount that still answers.
    auto& of_volume = sick[owners[i]->key];
    if (health[i].state != MountState::kMounted) of_volume[paths[i]] = health[i];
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
