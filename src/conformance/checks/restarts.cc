// A driver is killed and upgraded, and its node reboots, while volumes are in use.
#include "conformance/check.h"
#include "conformance/discovery.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"

namespace csi_shim::conformance {
namespace {

constexpr std::string_view kAfterRestart = "after a restart";
constexpr std::string_view kAfterReboot = "after a reboot";

Verdict CarriesOnAfterEachStep(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
  for (const Rpc step : kNodeSteps) {
    if (!Takes(trial, step)) continue;
    CSI_TRY(RestartDriver(trial));
    if (step == Rpc::kUnpublish) CSI_TRY(ExpectMarker(trial, subject).When(kAfterRestart));
    CSI_TRY(Do(trial, step, subject).When(kAfterRestart));
    if (step == Rpc::kPublish) CSI_TRY(WriteMarker(trial, subject).When(kAfterRestart));
  }
  CSI_TRY(RestartDriver(trial));
  CSI_TRY(DoSteps(trial, Rpc::kAttach, Rpc::kPublish, subject).When(kAfterRestart));
  return ExpectMarker(trial, subject)
      .When(kAfterRestart)
      .SameFaultAs("data.survives-unpublish")
      .SameFaultAs("data.survives-unstage")
      .SameFaultAs("data.survives-detach");
}

Verdict RepeatsAfterRestart(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  const std::size_t before = CSI_TRY(MountsOf(trial)).size();
  CSI_TRY(RestartDriver(trial));
  CSI_TRY(DoSteps(trial, Rpc::kAttach, Rpc::kPublish, subject).When(kAfterRestart));
  const std::size_t after = CSI_TRY(MountsOf(trial)).size();
  if (after == before) return {};
  return Verdict::Fail(fmt::format("as many mounts as before the restart, {}", before),
                       fmt::format("there are {}", after));
}

Verdict MountsAgainAfterReboot(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  CSI_TRY(Reboot(trial));
  CSI_TRY(DoSteps(trial, Rpc::kStage, Rpc::kPublish, subject).When(kAfterReboot));
  CSI_TRY(ExpectMarker(trial, subject).When(kAfterReboot));
  return DoSteps(trial, Rpc::kUnpublish, Rpc::kUnstage, subject).When(kAfterReboot);
}

Verdict TearsDownAfterReboot(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(Reboot(trial));
  return DoSteps(trial, Rpc::kUnpublish, Rpc::kDetach, subject).When(kAfterReboot);
}

}  // namespace

Checks RestartChecks() {
  const std::vector<Need> to_restart = {needs::kDriverCommand, needs::kVolume, needs::kRisk};
  const std::vector<Need> with_data = {needs::kDriverCommand, needs::kVolume, needs::kWrites,
                                       needs::kRisk};
  return {
      {.id = "restart.comes-back",
       .level = Level::kShould,
       .section = "Supervised Lifecycle Management",
       .rule = "A driver that was killed starts again, although its old socket is still there.",
       .needs = {needs::kDriverCommand},
       .run = [](Trial& trial) { return RestartDriver(trial); }},
      {.id = "restart.between-steps",
       .section = "Volume Lifecycle",
       .rule = "Killed between any two steps, the driver takes the next, and mounts and data stay.",
       .needs = with_data,
       .run = CarriesOnAfterEachStep},
      {.id = "restart.repeat",
       .section = "NodeStageVolume, NodePublishVolume",
       .rule = "Calls that are repeated after a restart answer OK and mount nothing more.",
       .needs = to_restart,
       .run = RepeatsAfterRestart,
       .same_fault_as = {"restart.between-steps", "repeat.attach", "repeat.stage",
                         "repeat.publish"}},
      {.id = "restart.reboot",
       .section = "NodeStageVolume, NodePublishVolume",
       .rule = "When the mounts are lost as in a reboot, stage and publish bring the data back, "
               "and can be undone.",
       .needs = with_data,
       .run = MountsAgainAfterReboot,
       .same_fault_as = {"restart.between-steps", "data.survives-unpublish",
                         "data.survives-unstage", "repeat.stage", "repeat.publish"}},
      {.id = "restart.reboot-teardown",
       .section = "NodeUnpublishVolume, NodeUnstageVolume",
       .rule = "When the mounts are lost as in a reboot, the reverse calls answer OK.",
       .needs = to_restart,
       .run = TearsDownAfterReboot,
       .same_fault_as = {"restart.between-steps", "repeat.unpublish", "repeat.unstage",
                         "nothing-to-undo.unpublish", "nothing-to-undo.unstage"}},
  };
}

}  // namespace csi_shim::conformance
