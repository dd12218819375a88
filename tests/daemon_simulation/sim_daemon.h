#pragma once

#include <optional>

#include "reconcile/resync.h"
#include "simulated/sim_machine.h"

namespace csi_shim::test {

// The daemon's real desired state, scheduler and reconciler as one process on a SimMachine, with
// the test in place of its threads and timers.
class SimDaemon {
 public:
  // Recovers, as the daemon does when it starts.
  explicit SimDaemon(SimMachine& machine);

  DesiredState& desired() { return desired_; }
  const ChangeFeed& feed() const { return feed_; }

  // Moves the clock to the next volume that is due, and reconciles it. False if there is none.
  bool RunNextDue();
  // What each of the timers does.
  void RunTimers();
  void LoseMarks() { scheduler_ = Scheduler(); }
  // The last error of each volume.
  std::string Errors() const;

 private:
  MounterHooks Hooks();
  void Mark(const VolumeKey& key, OnBackoff on_backoff);
  void MarkAll(const Result<std::vector<VolumeKey>>& keys);

  SimMachine& machine_;
  Scheduler scheduler_;
  SoundVolumes sound_;
  SimProcess process_{machine_, Hooks()};
  DesiredState desired_{process_.root(), std::bind_front(&SimDaemon::Mark, this)};
  Observations observations_;
  ChangeFeed feed_{0};
  ReconcileParts parts_{
      process_.mounter().parts(), machine_.clock, desired_, observations_, feed_, Duration(10)};
  Reconciler reconciler_{parts_};
};

}  // namespace csi_shim::test
