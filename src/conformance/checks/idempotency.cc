// Reverse calls that have nothing to do.
#include "conformance/check.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

Check NothingToUndoCheck(Rpc step) {
  const auto run = [step](Trial& trial) {
    Subject subject = NewSubject(trial);
    CSI_TRY(DoStepsBefore(trial, OppositeOf(step), subject));
    if (step == Rpc::kDetach) return Do(trial, step, subject);
    // A caller removes its directories after the reverse call, and may then crash and repeat it.
    subject.leaves_paths_missing = true;
    CSI_TRY(Do(trial, step, subject).When("with no directory there"));
    subject.leaves_paths_missing = false;
    return Do(trial, step, subject);
  };
  return {.id = fmt::format("nothing-to-undo.{}", InfoOf(step).step),
          .section = std::string(MethodOf(step)),
          .rule = fmt::format("{} answers OK when {} was never called.", MethodOf(step),
                              MethodOf(OppositeOf(step))),
          .needs = NeedsOfStep(step),
          .run = run,
          .same_fault_as = {fmt::format("repeat.{}", InfoOf(step).step)},
          .is_for_each_kind = true};
}

}  // namespace

Checks IdempotencyChecks() {
  Checks checks;
  for (const Rpc step : kNodeSteps) {
    if (IsReverse(step)) checks.push_back(NothingToUndoCheck(step));
  }
  return checks;
}

}  // namespace csi_shim::conformance
