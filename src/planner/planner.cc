#include "planner/planner.h"

#include "planner/rules.h"

namespace csi_shim {
namespace {

Next PlanAnyStep(const Facts& facts, const Goal& goal) {
  // A reverse call takes one layer away at a time.
  if (facts.attempt.unfinished) return *facts.attempt.unfinished;
  if (Next repeat = PlanRepeat(facts, goal); !repeat || repeat->step != Step::kDone) return repeat;
  return goal.IsForward() ? PlanForward(facts, goal) : PlanReverse(facts, goal);
}

}  // namespace

Result<Decision> NextStep(const Facts& facts, const Goal& goal) {
  Next next = PlanAnyStep(facts, goal);
  if (!next || next->step >= Step::kAskDriver || !facts.is_confirmed_elsewhere) return next;
  // That we cannot see a mount does not show that it is gone.
  if (!facts.same_view) return Decision{Step::kCompareViews};
  CSI_TRY(*facts.same_view);
  return next;
}

void Remember(Attempt& attempt, const Goal& goal, const Decision& decision,
              const Result<void>& result, const CallFacts& call) {
  // The driver itself may have taken a number that was freed just then, so once is no failure. But
  // nothing that this attempt has confirmed stands.
  if (call.has_changed_disks && !attempt.has_started_over) {
    attempt = {.at_start = attempt.at_start, .has_started_over = true};
    return;
  }
  if (!attempt.unfinished) attempt.taken.push_back(decision);
  attempt.unfinished = result && call.has_layers_left ? std::optional(decision) : std::nullopt;
  std::vector<Failure>& failures = attempt.failures;
  if (!failures.empty() && failures.back().decision.step == decision.step) failures.pop_back();
  if (!result) {
    failures.push_back({decision, result.error(), call});
  } else if (IsVolumeCall(decision.step) && !goal.IsForward()) {
    failures.clear();
  }
}

}  // namespace csi_shim
