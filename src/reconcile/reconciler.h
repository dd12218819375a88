#pragma once

#include <stop_token>
#include <vector>

#include "reconcile/change_feed.h"
#include "reconcile/desired_state.h"
#include "reconcile/observations.h"
#include "volume/clock.h"

namespace csi_shim {

// All of them outlive whoever is given them.
struct ReconcileParts {
  const Mounter& mounter;
  Clock& clock;
  DesiredState& desired;
  Observations& observations;
  ChangeFeed& feed;
  Duration call_timeout;
};

// Brings one volume at a time into line with what is wanted. It is given only a key, and reads the
// wishes and the records itself, so there is no snapshot that could go stale in a queue. It has no
// thread and no timer. Thread-safe, as long as each key is in one call at a time.
class Reconciler {
 public:
  explicit Reconciler(const ReconcileParts& parts) : parts_(parts) {}

  // Finishes what is withdrawn, mounts and repairs what is wanted, and reports the volume.
  RunOutcome Reconcile(const VolumeKey& key, std::stop_token stop);

  // Reports every volume without acting, and gives their keys. Call it before any Reconcile.
  Result<std::vector<VolumeKey>> Recover();

  // Whether Reconcile would do or report anything. `status` may be a moment old.
  bool NeedsLook(const VolumeStatus& status) const;

  // The hooks of its mounter, which has to be made first. They run inside Reconcile.
  static MounterHooks HooksFor(const std::function<Reconciler&()>& self);

 private:
  void OnStep(const VolumeId& volume, Step step);
  void OnUseChanged(const VolumeState& state);

  Result<VolumeStatus> Read(const VolumeKey& key) const;
  std::optional<VolumeReport> Describe(VolumeStatus status) const;
  void Report(VolumeStatus status);

  Operation OperationFor(const VolumeKey& key, const Wish& wish, std::stop_token stop) const;
  Result<void> Release(const VolumeState& state, const Wish& wish, std::stop_token stop);
  Result<void> DoubtAttachment(const VolumeStatus& status, std::stop_token stop);
  Result<void> MountOrRepair(const VolumeStatus& status, const Wish& wish,
                             const std::vector<Wish>& wishes, std::stop_token stop);
  Result<void> Converge(const VolumeKey& key, std::vector<Wish>& mounted,
                        std::vector<Wish>& released, std::stop_token stop);

  ReconcileParts parts_;
};

}  // namespace csi_shim
