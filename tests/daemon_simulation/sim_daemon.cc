#include "daemon_simulation/sim_daemon.h"

#include "reconcile/attachment_check.h"
#include "support/expect.h"

namespace csi_shim::test {

SimDaemon::SimDaemon(SimMachine& machine) : machine_(machine) {
  Must(desired_.Load());
  MarkAll(Must(reconciler_.Recover()));
}

MounterHooks SimDaemon::Hooks() {
  return Reconciler::HooksFor([this]() -> Reconciler& { return reconciler_; });
}

void SimDaemon::Mark(const VolumeKey& key, OnBackoff on_backoff) {
  scheduler_.Mark(key.volume_directory(), key.DriverName(), machine_.clock.Now(), on_backoff);
}

void SimDaemon::MarkAll(const Result<std::vector<VolumeKey>>& keys) {
  if (!keys) return;
  for (const VolumeKey& key : *keys) Mark(key, OnBackoff::kRespect);
}

bool SimDaemon::RunNextDue() {
  const auto due = scheduler_.NextDue();
  if (!due) return false;
  machine_.clock.AdvanceTo(*due);
  const std::string hash = scheduler_.Take(machine_.clock.Now()).value();
  const RunOutcome outcome =
      reconciler_.Reconcile(VolumeKey::FromDirectories(SimDriver::kName, hash), {});
  scheduler_.Finish(hash, outcome, machine_.clock.Now());
  return true;
}

std::string SimDaemon::Errors() const {
  std::string errors;
  for (const auto& report : feed_.All()) errors += report->last_error + "\n";
  return errors;
}

void SimDaemon::RunTimers() {
  machine_.clock.Sleep(std::chrono::seconds(1), {});
  MarkAll(Resync(parts_, reconciler_, sound_, {}));
  MarkAll(ProbeMounts(parts_, {}));
  MarkAll(CheckAttachments(parts_, std::string(SimDriver::kName), {}));
}

}  // namespace csi_shim::test
