// Calls that are repeated, or that have nothing to do.
#include "conformance/check.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

Verdict Repeats(Trial& trial, Rpc step) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoStepsBefore(trial, step, subject));
  CSI_TRY(Do(trial, step, subject));
  const std::string id = subject.id();
  const std::size_t before = CSI_TRY(MountsOf(trial)).size();
  CSI_TRY(Do(trial, step, subject).When("the second time"));
  if (subject.id() != id) {
    return Verdict::Fail("the same volume id", fmt::format("{} became {}", id, subject.id()));
  }
  const std::size_t after = CSI_TRY(MountsOf(trial)).size();
  if (after == before) return {};
  return Verdict::Fail(fmt::format("as many mounts as after the first call, {}", before),
                       fmt::format("there are {}", after));
}

Check RepeatCheck(Rpc step) {
  return {
      .id = fmt::format("repeat.{}", InfoOf(step).step),
      .section = std::string(MethodOf(step)),
      .rule = fmt::format("A second, identical {} answers OK and changes nothing.", MethodOf(step)),
      .needs = NeedsOfStep(step),
      .run = [step](Trial& trial) { return Repeats(trial, step); }};
}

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
          .same_fault_as = {fmt::format("repeat.{}", InfoOf(step).step)}};
}

}  // namespace

Checks IdempotencyChecks() {
  Checks checks = {RepeatCheck(Rpc::kCreate)};
  for (const Rpc step : kNodeSteps) checks.push_back(RepeatCheck(step));
  checks.push_back(RepeatCheck(Rpc::kDelete));
  for (const Rpc step : kNodeSteps) {
    if (IsReverse(step)) checks.push_back(NothingToUndoCheck(step));
  }
  return checks;
}

}  // namespace csi_shim::conformance
