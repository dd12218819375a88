// The rules for what follows a call that has failed.
#include "model/grpc_status.h"
#include "planner/rules.h"

namespace csi_shim {
namespace {

// A driver may insist on making the mount point, change it, or take it for proof of a publish. So
// one that fails over the seal, or mounts nothing, is called once more without. That lets a write
// through, so the seal stays on wherever it may be blameless.
Next RepeatPublish(const Facts& facts, const Failure& failure, Decision unsealed) {
  const Standing& before = facts.attempt.at_start;
  const std::optional<bool> needs_seal_off = facts.target.needs_seal_off;
  if (needs_seal_off == true) return unsealed;
  if (needs_seal_off == false && (before.was_published || before.may_have_writers))
    return Decision{};
  // A passing failure must not be taken for the seal's.
  constexpr std::size_t kSealedTries = 3;
  if (facts.attempt.Count(Step::kPublish) < kSealedTries)
    return Decision{Step::kPublish, unsealed.path};
  // Storage that is down fails as steadily, and the workload would write to the host's disk
  // meanwhile.
  const int status = failure.error.grpc_status;
  const bool blames_mount_point =
      failure.call.is_rejected || status == kAlreadyExists || status == kPermissionDenied;
  if (!before.may_have_writers || blames_mount_point) return unsealed;
  return failure.error.WithHint(
      "if the driver must make the mount point itself, stop the workload, unmount it and mount it "
      "again");
}

}  // namespace

Next PlanRepeat(const Facts& facts, const Goal& goal) {
  if (facts.attempt.failures.empty()) return Decision{};
  const Failure& failure = facts.attempt.failures.back();
  Decision unsealed = failure.decision;
  unsealed.seal = SealUse::kLift;
  if (!failure.call.is_bare_and_sealed || failure.decision.seal == SealUse::kLift)
    return Decision{};
  // No workload writes to the staging path itself.
  if (unsealed.step == Step::kUnstage) return unsealed;
  if (!goal.IsForward() || failure.call.may_yet_act || IsAboutRequest(failure.error.grpc_status) ||
      failure.call.is_as_without_seal) {
    return Decision{};
  }
  return unsealed.step == Step::kPublish ? RepeatPublish(facts, failure, unsealed) : unsealed;
}

// It ends the attempt, after what must not be left as it is.
Next PlanAfterForwardFailure(const Facts& facts) {
  const std::vector<Failure>& failures = facts.attempt.failures;
  const Failure& failure = failures.front();
  if (failures.size() > 1) {
    return failures.back()
        .error.While(failure.error.message + "; undoing that")
        .As(ErrorCode::kRetry);
  }
  // The driver turned it down, so the volume is neither attached nor in use.
  if (failure.decision.step == Step::kAttach && facts.attachment.phase == Phase::kUnsent) {
    return Decision{Step::kRemoveAttachment};
  }
  if (failure.decision.step == Step::kStage && facts.staging.phase == Phase::kUnsent) {
    return Decision{Step::kRemoveVolData};
  }
  // A mount that is not what was asked for, such as a writable one for a reader, must not stay.
  if (failure.call.is_rejected && MayHaveActed(facts.target.phase)) {
    return Decision{Step::kUnpublish, facts.target.path};
  }
  return failure.error;
}

Aftermath AfterFailedCall(const Error& error, bool is_first_attempt, bool is_mounted) {
  if (error.code == ErrorCode::kRetry || !is_first_attempt || is_mounted) {
    return {Phase::kUncertain, false};
  }
  // After INTERNAL, a reply that we cannot use or a FlexVolume failure, the driver may have acted.
  return {IsTurnedDown(error.grpc_status) ? Phase::kUnsent : Phase::kUncertain, true};
}

std::optional<Goal> GoalToUndo(const Goal& goal, const Standing& before, const Standing& now) {
  if (goal.kind == Goal::Kind::kAttach) {
    if (before.has_attachment || !now.has_attachment) return std::nullopt;
    return Goal{Goal::Kind::kDetach};
  }
  if (goal.kind == Goal::Kind::kStage) {
    if (before.has_stage || !now.has_stage) return std::nullopt;
    return Goal{Goal::Kind::kUnstage};
  }
  if (before.has_target && (now.publish == Phase::kAbsent || MayHaveActed(before.publish)))
    return std::nullopt;
  return Goal{.kind = Goal::Kind::kUnmount,
              .target = goal.target,
              .owner = goal.owner,
              .keeps_stage = before.has_stage,
              .keeps_attachment = before.has_attachment,
              .forgets_target = !before.has_target};
}

}  // namespace csi_shim
