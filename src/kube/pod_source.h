#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <thread>

#include "base/mutex.h"
#include "kube/claim_expander.h"
#include "kube/claim_links.h"
#include "kube/event_recorder.h"
#include "kube/object_cache.h"
#include "kube/volume_resolver.h"
#include "reconcile/change_feed.h"
#include "reconcile/desired_state.h"
#include "reconcile/work_queue.h"

namespace csi_shim::kube {

// All of them outlive the source.
struct PodSourceParts {
  const OwnNode& node;
  const StateRoot& root;
  const VolumeResolver& resolver;
  EventRecorder& events;
  ClaimExpander& expander;
  DesiredState& desired;
  const ChangeFeed& feed;
  std::function<void()> on_withdrawn;
  std::function<void()> on_growth_due;  // Has ExpandClaims called soon.
};

// Turns the pods that are bound to this node into desired mounts, and tells each pod how its mounts
// fare. A pod is known by its uid, so a new pod with an old name is another pod. Nothing is
// withdrawn until the server has given a whole list of pods, and withdrawing reads no other object.
// Thread-safe.
class PodSource {
 public:
  explicit PodSource(PodSourceParts parts);

  // The first needs no server, so that the claims' links are true while that is away.
  void FollowMounts();
  void Start();
  void Stop();
  const std::string& owner() const { return owner_; }
  std::string problem() const { return pods_.problem(); }

  // On each pod that wants the volume.
  void WarnUsersOf(const VolumeId& volume, std::string_view reason, std::string_view message);
  // Something that resolving depends on has changed.
  void RetryWaitingPods();
  // Grows the mounted claims that have been resized. A node may not watch claims, so it asks.
  Result<void> ExpandClaims(const Call& call);

 private:
  // How far the entries of a pod's spec.volumes have come. Lost with the process, and rebuilt.
  struct Progress {
    TimePoint first_seen = std::chrono::steady_clock::now();
    std::set<std::string> finished;
    std::set<std::string> announced;  // The claims whose mount the pod has been told of.
    bool has_resized_claim = false;
  };

  void Mark(const std::string& uid);
  void MarkPodsOnDisk();
  void FollowFeed(std::stop_token stop);
  RunOutcome Sync(const std::string& uid, std::stop_token stop);

  bool NeedsVolumes(const Json& pod) const;
  bool WantVolumes(const Json& pod, const std::vector<DesiredEntry>& entries, const Call& call);
  Result<void> WantVolume(const Json& pod, const Json& volume,
                          const std::vector<DesiredEntry>& entries, Progress& progress,
                          const Call& call);
  Result<void> CheckNotAttachedOtherwise(const DesiredMount& mount) const;
  bool IsPublished(const DesiredEntry& entry) const;
  // Leaves out the mounts under `leaving`.
  void UpdateLinks(const std::set<VolumeKey>& keys,
                   const std::optional<AbsolutePath>& leaving = std::nullopt, bool are_all = false);
  void Announce(const Json& pod, const std::vector<DesiredEntry>& entries, Progress& progress);
  Result<void> ExpandClaim(const Json& pod, const DesiredMount& mount, const Call& call);
  void ReportTrouble(const Json& pod, const std::vector<DesiredEntry>& entries);

  // False while there is more to wait for.
  Result<bool> Release(const Json* pod, const AbsolutePath& directory, const Call& call);
  Result<bool> IsUnpublished(const DesiredEntry& entry) const;
  Result<void> FinishDeletion(const Json& pod, const Call& call) const;

  const PodSourceParts parts_;
  // Has the node's name in it, so a daemon that is started under another name withdraws nothing.
  const std::string owner_;

  Mutex linking_;
  ClaimLinks links_ CSI_GUARDED_BY(linking_){parts_.root};
  Mutex mutex_;
  std::map<std::string, Progress> progress_ CSI_GUARDED_BY(mutex_);  // By uid.

  ObjectCache pods_;
  WorkQueue queue_;
  std::jthread feed_follower_;
};

}  // namespace csi_shim::kube
