// What each step does to the facts when all goes well.
#include "planner/planner.h"

namespace csi_shim {
namespace {

void PredictUnpublish(Facts& facts, const AbsolutePath& path) {
  for (TargetFacts* target : {&facts.target, &facts.other_user}) {
    if (target->path != path || target->phase == Phase::kAbsent) continue;
    target->phase = Phase::kUndone;
    target->mount = MountState::kBare;
  }
}

}  // namespace

std::vector<Step> ForeseeTeardown(Facts facts, const Goal& goal) {
  std::vector<Step> steps;
  while (true) {
    facts.holders = facts.holders_before_call = Holders();
    facts.same_view = facts.unmounted_everywhere = Result<void>();
    facts.is_needed_by_others = false;
    const auto next = NextStep(facts, goal);
    if (!next || next->step >= Step::kAskDriver) return steps;
    steps.push_back(next->step);
    Predict(facts, goal, *next);
  }
}

void Predict(Facts& facts, const Goal& goal, const Decision& decision) {
  Remember(facts.attempt, goal, decision, {}, {});
  facts.unmounted_everywhere.reset();
  facts.holders_before_call.reset();
  switch (decision.step) {
    case Step::kAttach:
      facts.attachment = {.phase = Phase::kDone};
      return;
    case Step::kStage:
      facts.staging.phase = facts.attempt.request.value().stages ? Phase::kDone : Phase::kSkipped;
      if (facts.attempt.request->stages) facts.staging.mount = MountState::kMounted;
      return;
    case Step::kPublish:
      facts.target.phase = Phase::kDone;
      facts.target.mount = MountState::kMounted;
      return;
    case Step::kUnpublish:
      facts.holders.emplace();
      return PredictUnpublish(facts, decision.path);
    case Step::kUnstage:
      facts.staging.phase = Phase::kUndone;
      facts.staging.mount = MountState::kBare;
      facts.staging.has_gone_read_only = false;
      facts.holders.emplace();  // Our own mounts are still there, and would be all that it finds.
      return;
    case Step::kDetach:
      facts.attachment.phase = Phase::kUndone;
      return;
    case Step::kGrow:
      facts.staging.has_pending_growth = false;
      return;
    case Step::kReleaseTarget:
      facts.target.phase = Phase::kAbsent;
      facts.target.is_released = true;
      return;
    case Step::kRemoveVolData:
      facts.staging = {.path = facts.staging.path};
      return;
    case Step::kRemoveAttachment:
      facts.attachment = {};
      return;
    default:
      return;
  }
}

}  // namespace csi_shim
