// Each step, once, with nothing unusual about it.
#include "conformance/check.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

Check StepWorks(Rpc step, std::string rule, const std::vector<Need>& more = {}) {
  return {.id = std::string(InfoOf(step).owner),
          .section = std::string(MethodOf(step)),
          .rule = std::move(rule),
          .needs = NeedsOfStep(step, more),
          .run = [step](Trial& trial) {
            Subject subject = NewSubject(trial);
            CSI_TRY(DoStepsBefore(trial, step, subject));
            return Do(trial, step, subject);
          }};
}

// The model has that rule.
Verdict RemovesTheTarget(Trial& trial) {
  Subject subject = NewSubject(trial);
  return DoSteps(trial, Rpc::kCreate, Rpc::kUnpublish, subject);
}

}  // namespace

Checks LifeCycleChecks() {
  return {
      StepWorks(Rpc::kCreate, "A volume can be created, and gets an id."),
      StepWorks(Rpc::kDelete, "A new volume can be deleted."),
      StepWorks(Rpc::kAttach, "A volume can be attached to this node."),
      StepWorks(Rpc::kDetach, "An attached volume can be detached."),
      StepWorks(Rpc::kStage, "A volume can be staged. That need not mount anything."),
      StepWorks(Rpc::kUnstage, "After an unstage nothing is mounted at or under the staging path."),
      StepWorks(Rpc::kPublish, "After a publish the volume is mounted at the target."),
      StepWorks(Rpc::kUnpublish, "After an unpublish nothing is mounted at or under the target."),
      {.id = "unpublish.removes-target",
       .section = "NodeUnpublishVolume",
       .rule = "An unpublish removes the file or directory that the driver made at the target.",
       .needs = {needs::kVolume},
       .run = RemovesTheTarget,
       .is_for_each_kind = true},
  };
}

}  // namespace csi_shim::conformance
