#include "kube/pod_source.h"

#include <nlohmann/json.hpp>
#include <tuple>

#include "base/encoding.h"
#include "base/log.h"
#include "kube/claim_links.h"
#include "kube/daemon_sets.h"
#include "kube/in_use_rules.h"
#include "kube/pod_mounts.h"
#include "kube/wire.h"
#include "model/cluster_marks.h"
#include "store/kubelet_layout.h"
#include "store/volume_reader.h"

namespace csi_shim::kube {
namespace {

// A node may read a claim only once the server has linked it to a pod, which takes a moment.
constexpr Duration kTimeToSettle = std::chrono::seconds(2);
// It may not watch claims either, so retrying is the only way to see one become bound.
constexpr BackoffPolicy kPodBackoff = {.first = Duration(5), .longest = std::chrono::seconds(5)};

bool IsBeingDeleted(const Json& pod) { return !At(pod, "metadata.deletionTimestamp").is_null(); }

// Only rmdir, and only of the directories above targets.
void RemoveEmptyPodDirectory(const StateRoot& root, std::string_view uid) {
  Disk& disk = root.disk();
  const std::vector<AbsolutePath> directories = DirectoriesOfPod(root.layout(), uid);
  if (const auto names = disk.List(directories.front())) {
    for (const std::string& name : *names) {
      std::ignore = disk.RemoveEmptyDirectory(directories.front() / name);
    }
  }
  for (const AbsolutePath& path : directories) std::ignore = disk.RemoveEmptyDirectory(path);
}

std::string OwnerFor(const std::string& node_name) {
  constexpr std::size_t kLongest = 200;
  return std::string(kNodeOwnerPrefix) +
         (node_name.size() <= kLongest ? node_name : Sha256Hex(node_name));
}

}  // namespace

PodSource::PodSource(PodSourceParts parts)
    : parts_(std::move(parts)),
      owner_(OwnerFor(parts_.node.name())),
      pods_(parts_.node.api(), {.collection = PathOf(kCoreApi, "pods"),
                                .field_selector = "spec.nodeName=" + parts_.node.name(),
                                .key_field = "metadata.uid",
                                .on_change = [this](const std::string& uid) { Mark(uid); },
                                .on_listed = [this] { MarkPodsOnDisk(); }}),
      queue_([this](const std::string& uid, std::stop_token stop) { return Sync(uid, stop); },
             {.scheduling = {.max_running_per_group = 8, .backoff = kPodBackoff}}) {}

void PodSource::Start() { pods_.Start(); }

void PodSource::FollowMounts() {
  feed_follower_ = std::jthread([this](std::stop_token stop) { FollowFeed(stop); });
}

void PodSource::Stop() {
  pods_.Stop();
  feed_follower_ = {};
  queue_.Stop(std::chrono::steady_clock::now() + std::chrono::milliseconds(500));
}

void PodSource::Mark(const std::string& uid) { queue_.Mark(uid, "pods", OnBackoff::kReset); }

void PodSource::RetryWaitingPods() { queue_.WakeGroup("pods"); }

// These may have gone while no daemon ran.
void PodSource::MarkPodsOnDisk() {
  const Layout& layout = parts_.root.layout();
  for (const DesiredEntry& entry : parts_.desired.Under(owner_, layout.Pods())) {
    if (const auto uid = PodOfPath(layout, entry.mount.request.target.str())) Mark(*uid);
  }
  if (const auto uids = parts_.root.disk().List(layout.Pods())) {
    for (const std::string& uid : *uids) Mark(uid);
  }
}

void PodSource::FollowFeed(std::stop_token stop) {
  std::optional<std::uint64_t> revision;
  while (!stop.stop_requested()) {
    const std::vector<FeedEvent> events = parts_.feed.After(revision, {.stop = stop});
    std::set<VolumeKey> keys;
    for (const FeedEvent& event : events) {
      if (event.volume) keys.insert(event.volume->key);
    }
    if (!events.empty())
      UpdateLinks(keys, {}, /*are_all=*/events.back().type == FeedEvent::Type::kSynced);
    for (const FeedEvent& event : events) {
      revision = event.revision;
      if (!event.volume) continue;
      for (const TargetReport& target : event.volume->targets) {
        const auto uid = PodOfPath(parts_.root.layout(), target.path);
        if (uid && target.owner == owner_) Mark(*uid);
      }
    }
  }
}

void PodSource::WarnUsersOf(const VolumeId& volume, std::string_view reason,
                            std::string_view message) {
  for (const DesiredEntry& entry : parts_.desired.Of(*VolumeKey::Of(volume))) {
    if (entry.kind == DesiredEntry::Kind::kWithdrawn) continue;
    const auto uid = PodOfPath(parts_.root.layout(), entry.mount.request.target.str());
    if (const auto pod = pods_.Find(uid.value_or(""))) parts_.events.Warn(*pod, reason, message);
  }
}

// Where another agent runs the pod, its workload may use the volumes until the pod has ended.
bool PodSource::NeedsVolumes(const Json& pod) const {
  const std::string phase = TextAt(pod, "status.phase");
  return phase != "Succeeded" && phase != "Failed" &&
         !(parts_.node.registers() && IsBeingDeleted(pod));
}

RunOutcome PodSource::Sync(const std::string& uid, std::stop_token stop) {
  const auto directory = PodDirectory(parts_.root.layout(), uid);
  if (!pods_.HasListed() || !directory) return RunOutcome::kDone;
  const Call call = {.stop = std::move(stop)};
  const ObjectCache::Object pod = pods_.Find(uid);
  const std::vector<DesiredEntry> entries = parts_.desired.Under(owner_, *directory);
  if (pod) ReportTrouble(*pod, entries);
  if (pod && parts_.node.registers()) WarnIfOfDaemonSet(*pod, parts_.node, parts_.events);
  if (pod && NeedsVolumes(*pod)) {
    return WantVolumes(*pod, entries, call) ? RunOutcome::kDone : RunOutcome::kFailed;
  }
  {
    const MutexLock lock(mutex_);
    progress_.erase(uid);
  }
  const auto released = Release(pod.get(), *directory, call);
  if (!released && !call.stop.stop_requested()) {
    Log(LogLevel::kWarning, "releasing the pod {}: {}", uid, Describe(released.error()));
  }
  return released && *released ? RunOutcome::kDone : RunOutcome::kFailed;
}

bool PodSource::WantVolumes(const Json& pod, const std::vector<DesiredEntry>& entries,
                            const Call& call) {
  MutexLock lock(mutex_);
  // The queue gives a pod to one worker at a time, and only that worker touches its entry.
  Progress& progress = progress_[TextAt(pod, "metadata.uid")];
  lock.unlock();
  bool is_done = true;
  for (const Json& volume : ListAt(pod, "spec.volumes")) {
    const std::string name = TextAt(volume, "name");
    if (progress.finished.contains(name)) continue;
    const Result<void> wanted = WantVolume(pod, volume, entries, progress, call);
    if (call.stop.stop_requested()) return false;
    // A pod's own spec cannot change, but the objects behind a claim can.
    if (wanted || !ClaimNameOf(pod, volume)) progress.finished.insert(name);
    is_done &= progress.finished.contains(name);
    if (wanted) continue;
    const bool is_unsupported = wanted.error().code == ErrorCode::kUsage;
    if (is_unsupported || std::chrono::steady_clock::now() - progress.first_seen > kTimeToSettle) {
      parts_.events.Warn(pod, is_unsupported ? "UnsupportedVolume" : "FailedMount",
                         Describe(wanted.error().While("volume " + name)));
    }
  }
  Announce(pod, entries, progress);
  return is_done;
}

Result<void> PodSource::WantVolume(const Json& pod, const Json& volume,
                                   const std::vector<DesiredEntry>& entries, Progress& progress,
                                   const Call& call) {
  const Json claim = CSI_TRY(parts_.resolver.ReadClaim(pod, volume, call));
  // What was desired before a restart stays as it is, whatever has become of its objects.
  const auto target = TargetOf(parts_.root.layout(), pod, claim);
  for (const DesiredEntry& entry : entries) {
    if (!target || entry.kind != DesiredEntry::Kind::kDesired ||
        entry.mount.request.target != *target)
      continue;
    if (entry.mount.pod_claim) return {};
    DesiredMount named = entry.mount;  // Version 0.1.0 kept no names.
    named.pod_claim = CSI_TRY(NamesOf(pod, claim));
    CSI_TRY(parts_.desired.Add(named));
    Mark(TextAt(pod, "metadata.uid"));
    return {};
  }
  const Json stored = CSI_TRY(parts_.resolver.ReadBoundVolume(pod, volume, claim, call));
  ResolvedVolume resolved = CSI_TRY(parts_.resolver.Resolve(pod, claim, stored, call));
  for (const auto& [reason, caveat] : resolved.caveats) {
    parts_.events.Warn(pod, reason, fmt::format("volume {}: {}", TextAt(volume, "name"), caveat));
  }
  CSI_TRY(CheckNotAttachedOtherwise(resolved.mount));
  resolved.mount.owner = owner_;
  // The volume works at its old size, so no failure to grow it holds up the mount.
  if (!resolved.mount.request.target_options.read_only)
    std::ignore = parts_.expander.Expand(pod, claim, stored, call);
  progress.has_resized_claim |= At(claim, "status.capacity") != At(stored, "spec.capacity");
  CSI_TRY(parts_.desired.Add(resolved.mount));
  return {};
}

// Mounting would then skip the attach, and with it the report that holds off a detach.
Result<void> PodSource::CheckNotAttachedOtherwise(const DesiredMount& mount) const {
  if (mount.request.options.attach == false) return {};
  const VolumeId& volume = mount.request.volume;
  const VolumeState state = CSI_TRY(ReadVolume(parts_.root, CSI_TRY(VolumeKey::Of(volume))));
  if (!state.attachment.body || IsAttachedByCluster(state, parts_.node.name())) return {};
  return Refused("{} was attached to this host without the cluster", DisplayName(volume))
      .WithHint("unmount and detach it there first");
}

bool PodSource::IsPublished(const DesiredEntry& entry) const {
  const MountRequest& request = entry.mount.request;
  const auto report = parts_.feed.Find(*VolumeKey::Of(request.volume));
  return report && std::ranges::any_of(report->targets, [&](const TargetReport& target) {
           return target.path == request.target.str() && target.state == ListedState::kPublished;
         });
}

void PodSource::UpdateLinks(const std::set<VolumeKey>& keys,
                            const std::optional<AbsolutePath>& leaving, bool are_all) {
  const MutexLock lock(linking_);
  if (are_all) links_.ForgetAll();
  for (const VolumeKey& key : keys) {
    std::vector<DesiredMount> published;
    for (DesiredEntry& entry : parts_.desired.Of(key)) {
      const bool stays = entry.kind == DesiredEntry::Kind::kDesired &&
                         entry.mount.owner == owner_ &&
                         !(leaving && entry.mount.request.target.IsAtOrUnder(*leaving));
      if (stays && IsPublished(entry)) published.push_back(std::move(entry.mount));
    }
    links_.Note(key, published);
  }
  const Result<void> linked = links_.Update();
  if (!linked) Log(LogLevel::kWarning, "linking the claims: {}", Describe(linked.error()));
}

void PodSource::Announce(const Json& pod, const std::vector<DesiredEntry>& entries,
                         Progress& progress) {
  for (const DesiredEntry& entry : entries) {
    const auto& names = entry.mount.pod_claim;
    if (!names || entry.kind != DesiredEntry::Kind::kDesired || !IsPublished(entry) ||
        !progress.announced.insert(names->claim).second)
      continue;
    UpdateLinks({*VolumeKey::Of(entry.mount.request.volume)});
    parts_.events.Tell(
        pod, "Mounted",
        fmt::format("the claim {} is at {}, which leads to {}", names->claim,
                    LinkOfClaim(parts_.root.layout(), *names), entry.mount.request.target));
    if (progress.has_resized_claim) parts_.on_growth_due();
  }
}

Result<void> PodSource::ExpandClaims(const Call& call) {
  Result<void> result;
  for (const DesiredEntry& entry : parts_.desired.Under(owner_, parts_.root.layout().Pods())) {
    const MountRequest& request = entry.mount.request;
    const auto pod = pods_.Find(PodOfPath(parts_.root.layout(), request.target.str()).value_or(""));
    if (!pod || entry.kind != DesiredEntry::Kind::kDesired || request.target_options.read_only ||
        !IsPublished(entry))
      continue;
    // Only a conflict is worth trying again before the next period.
    if (auto expanded = ExpandClaim(*pod, entry.mount, call); FailedWith(expanded, kConflict))
      result = expanded;
  }
  return result;
}

Result<void> PodSource::ExpandClaim(const Json& pod, const DesiredMount& mount, const Call& call) {
  for (const Json& volume : ListAt(pod, "spec.volumes")) {
    const auto name = ClaimNameOf(pod, volume);
    if (!name || !mount.pod_claim || !mount.pod_claim->claim.ends_with("/" + *name)) continue;
    const Json claim = CSI_TRY(parts_.resolver.ReadClaim(pod, volume, call));
    const Json stored = CSI_TRY(parts_.resolver.ReadBoundVolume(pod, volume, claim, call));
    // The claim may have been made anew, for another volume.
    if (TextAt(stored, "spec.csi.volumeHandle") != mount.request.volume.handle) return {};
    return parts_.expander.Expand(pod, claim, stored, call);
  }
  return {};
}

void PodSource::ReportTrouble(const Json& pod, const std::vector<DesiredEntry>& entries) {
  for (const DesiredEntry& entry : entries) {
    const MountRequest& request = entry.mount.request;
    const auto report = parts_.feed.Find(*VolumeKey::Of(request.volume));
    if (!report) continue;
    if (!report->problem.empty()) {
      parts_.events.Warn(pod, "VolumeUnhealthy",
                         fmt::format("{}: {}", DisplayName(request.volume), report->problem));
    }
    const std::string error = report->ErrorAt(request.target);
    if (error.empty()) continue;
    if (entry.kind == DesiredEntry::Kind::kWithdrawn) {
      parts_.events.Warn(pod, "FailedUnmount", error);
    } else if (!IsPublished(entry)) {
      parts_.events.Warn(pod, "FailedMount", error);
    }
  }
}

Result<bool> PodSource::Release(const Json* pod, const AbsolutePath& directory, const Call& call) {
  bool is_unpublished = true;
  for (const DesiredEntry& entry : parts_.desired.Under(owner_, directory)) {
    if (entry.kind == DesiredEntry::Kind::kWithdrawn) {
      if (is_unpublished) is_unpublished = CSI_TRY(IsUnpublished(entry));
      continue;
    }
    UpdateLinks({*VolumeKey::Of(entry.mount.request.volume)}, directory);
    CSI_TRY(parts_.desired.Withdraw(owner_, entry.mount.request.target));
    parts_.expander.Forget(entry.mount.request.volume);
    parts_.on_withdrawn();
    is_unpublished = false;
  }
  if (!is_unpublished) return false;
  RemoveEmptyPodDirectory(parts_.root, directory.Name());
  if (pod != nullptr && parts_.node.registers() && IsBeingDeleted(*pod)) {
    CSI_TRY(FinishDeletion(*pod, call));
  }
  return true;
}

// With no record of the target a mount may be just starting, so that waits for the entry to go.
Result<bool> PodSource::IsUnpublished(const DesiredEntry& entry) const {
  const MountRequest& request = entry.mount.request;
  const VolumeState state = CSI_TRY(ReadVolume(parts_.root, *VolumeKey::Of(request.volume)));
  const Target* target = state.FindTarget(request.target);
  return target != nullptr && target->released;
}

Result<void> PodSource::FinishDeletion(const Json& pod, const Call& call) const {
  if (At(pod, "metadata.deletionGracePeriodSeconds") == 0) return {};  // Only finalizers hold it.
  Json options = {{"gracePeriodSeconds", 0}};
  options["preconditions"]["uid"] = TextAt(pod, "metadata.uid");
  const auto deleted = parts_.node.api().Delete(
      PathOf(kCoreApi, "pods", TextAt(pod, "metadata.name"), TextAt(pod, "metadata.namespace")),
      options, call);
  // A conflict means that the name is another pod's by now.
  if (deleted || FailedWith(deleted, kNotFound) || FailedWith(deleted, kConflict)) return {};
  return deleted.error();
}

}  // namespace csi_shim::kube
