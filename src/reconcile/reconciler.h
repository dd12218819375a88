#pragma once

#include <stop_token>
#include <vector>

#include "model/clock.h"
#include "reconcile/change_feed.h"
#include "reconcile/desired_state.h"
#include "reconcile/observations.h"

namespace csi_shim {

class LockedVolume;
struct Goal;

// All of them outlive whoever is given them.
struct ReconcileParts {
  const MounterParts& mounter;
  Clock& clock;
  DesiredState& desired;
  Observations& observations;
  ChangeFeed& feed;
  Duration call_timeout;
};

// Turns a volume's desired mounts into goals for the mounter's loop, and reports what comes of
// them. It is given only a key, so there is no snapshot that could go stale in a queue. It has no
// thread and no timer. Thread-safe, as long as each key is in one call at a time.
class Reconciler {
 public:
  explicit Reconciler(const ReconcileParts& parts) : parts_(parts) {}

  RunOutcome Reconcile(const VolumeKey& key, std::stop_token stop);

  // Reports every volume without acting, and gives their keys. Call it before any Reconcile.
  Result<std::vector<VolumeKey>> Recover();

  // Whether Reconcile would do or report anything. `status` may be a moment old.
  bool NeedsReconcile(const VolumeStatus& status) const;

  // The hooks of its mounter, which has to be made first. They run under the volume's lock.
  static MounterHooks HooksFor(const std::function<Reconciler&()>& self);

 private:
  struct Round;

  void OnStep(const VolumeKey& key, Step step);
  std::optional<VolumeReport> Describe(VolumeStatus status) const;
  void Report(const VolumeState& state);
  void Report(VolumeStatus status);

  // False if the entry has to wait.
  Result<bool> Pursue(LockedVolume& records, const DesiredEntry& entry, const Goal& goal,
                      std::stop_token stop);
  Result<VolumeState> Converge(const VolumeKey& key, Round& round, std::stop_token stop);

  ReconcileParts parts_;
};

}  // namespace csi_shim
