// The rules for unpublish, unstage and detach.
#include "base/text.h"
#include "model/grpc_status.h"
#include "planner/rules.h"

namespace csi_shim {
namespace {

// Force drops a record in place of a reverse call that failed or must not be sent. The rmdir that
// follows would rip away a mount of another namespace, so there must be none.
Next ForceOrGiveUp(const Facts& facts, const Goal& goal, const Error& obstacle, Decision drop) {
  if (!goal.force) return obstacle;
  if (drop.step != Step::kRemoveAttachment) {
    if (!facts.unmounted_everywhere) return Decision{Step::kSearchNamespaces, drop.path};
    if (!*facts.unmounted_everywhere) {
      Error refusal = facts.unmounted_everywhere->error();
      refusal.message += "; " + obstacle.message;
      return refusal;
    }
  }
  drop.note = "dropped a record that the driver did not confirm: " + obstacle.message;
  return drop;
}

std::optional<Error> FailureOf(const Facts& facts, Step step) {
  const auto& failures = facts.attempt.failures;
  if (failures.empty() || failures.back().decision.step != step) return std::nullopt;
  return failures.back().error;
}

// Promise 11: a kubelet that finds no record of a pod's volume, or of a raw device's stage, retries
// that teardown for ever. It takes any other missing record for success.
Next UnlessNeededByOthers(const Facts& facts, Decision next, bool is_done_with_record) {
  if (!facts.is_needed_by_others) return Decision{Step::kAskOtherReaders, next.path};
  if (!*facts.is_needed_by_others) return next;
  if (is_done_with_record) {
    return Decision{.note = "the record stays, since the running kubelet needs it to finish"};
  }
  return Refused("the running kubelet needs the record of {} to finish its own teardown", next.path)
      .WithHint("stop kubelet first, or see what holds it up", {.operation = "doctor"});
}

// Promise 3: a reverse call may end a FUSE server or a session, so it waits for every holder. Force
// passes over what is merely unknown.
Next UnlessHeld(const std::optional<Holders>& holders, const Goal& goal, Step question,
                Decision next) {
  if (!holders) return Decision{question, next.path};
  if (holders->reason && (holders->is_certain || !goal.force)) return *holders->reason;
  return next;
}

Next PlanUnpublish(const Facts& facts, const Goal& goal) {
  const TargetFacts& target = facts.target;
  Decision release = {Step::kReleaseTarget, target.path};
  if (!MayHaveActed(target.phase)) {
    return target.has_other_readers ? UnlessNeededByOthers(facts, release, true) : release;
  }
  if (target.mount == MountState::kForeign) return StrangersMount(target.path);
  std::optional<Error> obstacle = FailureOf(facts, Step::kUnpublish);
  if (!target.damage.empty() && !goal.force) {
    obstacle = Refused("its record is unreadable: {}", target.damage)
                   .WithHint("if the target is yours, force it", ToForce(facts, target.path));
  } else if (target.has_content) {
    obstacle = ContentInTheWay(target).WithHint(
        "move that content away, or keep it and drop the record with no call",
        ToForce(facts, target.path));
  }
  if (!obstacle) {
    return UnlessHeld(facts.holders_before_call, goal, Step::kFindHoldersBeforeCall,
                      {Step::kUnpublish, target.path});
  }
  Decision next = CSI_TRY(ForceOrGiveUp(facts, goal, *obstacle, release));
  if (IsQuestion(next.step) || !target.has_other_readers) return next;
  return UnlessNeededByOthers(facts, next, false);
}

// Promise 2: no record means no call. What is left is at most a directory.
Next PlanUnstageWithoutRecord(const Facts& facts) {
  const StagingFacts& staging = facts.staging;
  if (IsMounted(staging.mount)) {
    return Refused("something is mounted at {} but its record is gone, so it stays in use",
                   staging.path)
        .WithHint("write the record anew", To(facts, "stage"));
  }
  if (facts.attempt.HasTaken(Step::kRemoveVolData)) return Decision{};
  if (!facts.unmounted_everywhere) return Decision{Step::kSearchNamespaces, staging.path};
  CSI_TRY(*facts.unmounted_everywhere);
  return Decision{Step::kRemoveVolData, staging.path};
}

Next PlanUnstage(const Facts& facts, const Goal& goal) {
  const StagingFacts& staging = facts.staging;
  if (staging.phase == Phase::kAbsent) return PlanUnstageWithoutRecord(facts);
  if (staging.misplaced) return MisplacedRecord(facts);
  if (staging.mount == MountState::kForeign) return StrangersMount(staging.path);

  Decision next = {MayHaveActed(staging.phase) ? Step::kUnstage : Step::kRemoveVolData,
                   staging.path};
  std::optional<Error> obstacle = FailureOf(facts, Step::kUnstage);
  if (!staging.damage.empty()) {
    obstacle = Refused("its record is unreadable, so it stays in use: {}", staging.damage)
                   .WithHint("write the record anew", To(facts, "stage"));
  }
  if (obstacle) {
    next = CSI_TRY(ForceOrGiveUp(facts, goal, *obstacle, {Step::kRemoveVolData, staging.path}));
  }
  if (IsQuestion(next.step)) return next;
  next =
      CSI_TRY(next.step == Step::kUnstage
                  ? UnlessHeld(facts.holders_before_call, goal, Step::kFindHoldersBeforeCall, next)
                  : UnlessHeld(facts.holders, goal, Step::kFindHolders, next));
  if (IsQuestion(next.step) || !staging.has_other_readers) return next;
  return UnlessNeededByOthers(facts, next, goal.HasTarget());
}

Next PlanDetach(const Facts& facts, const Goal& goal) {
  const AttachmentFacts& attachment = facts.attachment;
  if (attachment.phase == Phase::kAbsent) return Decision{};
  if (!MayHaveActed(attachment.phase)) return Decision{Step::kRemoveAttachment};
  std::optional<Error> obstacle = FailureOf(facts, Step::kDetach);
  if (!attachment.damage.empty()) {
    obstacle = Refused("its attachment record is unreadable: {}", attachment.damage)
                   .WithHint("write it anew", To(facts, "attach"));
  }
  if (obstacle) return ForceOrGiveUp(facts, goal, *obstacle, {Step::kRemoveAttachment});
  return Decision{Step::kDetach};
}

// After the last user, an unmount undoes the steps that mounts took, and no others.
Next PlanRestOfUnmount(const Facts& facts, const Goal& goal) {
  // With no record of the target, only the daemon knows that a mount was ever begun.
  const bool has_record = facts.target.is_released;
  const auto stays = [&](const Ownership& ownership) {
    return ownership.pinned || (!has_record && (!goal.is_declared || IsManual(ownership.owner)));
  };
  if (facts.other_users > 0) return Decision{};
  if (facts.staging.phase != Phase::kAbsent || IsMounted(facts.staging.mount)) {
    if (goal.keeps_stage || stays(facts.staging.ownership)) return Decision{};
    return PlanUnstage(facts, goal);
  }
  // A damaged attachment goes on to its refusal, which says how to mend it.
  const AttachmentFacts& attachment = facts.attachment;
  const bool is_damaged = has_record && !attachment.damage.empty();
  // A power cut can keep a target's link and its attachment, and lose the target's record between.
  const bool is_of_this_mount =
      facts.target.is_linked && attachment.ownership == Ownership{goal.owner};
  if (goal.keeps_attachment || (stays(attachment.ownership) && !is_damaged && !is_of_this_mount)) {
    return Decision{};
  }
  return PlanDetach(facts, goal);
}

Next PlanUnmount(const Facts& facts, const Goal& goal) {
  const TargetFacts& target = facts.target;
  if (facts.attempt.HasTaken(Step::kForgetTarget)) return Decision{};
  if (!target.owner.empty() && target.owner != goal.owner && !(goal.force && target.is_withdrawn)) {
    // The path has passed to another owner, so the daemon's own mount there is long gone.
    if (goal.is_declared) return Decision{};
    return OwnedByAnother(facts);
  }
  if (target.phase != Phase::kAbsent) return PlanUnpublish(facts, goal);
  if (!target.is_released && target.is_linked && IsMounted(target.mount)) {
    return Refused("{} is mounted but its record is gone, so the volume stays in use", target.path)
        .WithHint("when nothing uses it, run: umount " + ShellQuoted(target.path.str()));
  }
  if (goal.kind == Goal::Kind::kUnmount) {
    if (Next next = PlanRestOfUnmount(facts, goal); !next || next->step != Step::kDone) return next;
  }
  // A sound released record stays for as long as a repeated unmount has anything to finish.
  const bool forgets = goal.forgets_target || !target.is_released ||
                       (!target.damage.empty() && goal.kind == Goal::Kind::kUnmount);
  return forgets ? Decision{Step::kForgetTarget, target.path} : Decision{};
}

// A driver that counts its publishes refuses to let go until it has had an unpublish for each.
std::optional<Decision> UnpublishForRepeatedPublish(const Facts& facts, const Failure& failure) {
  const Step step = failure.decision.step;
  if ((step != Step::kUnstage && step != Step::kDetach) ||
      !IsFinalAnswer(failure.error.grpc_status)) {
    return std::nullopt;
  }
  for (const auto& [path, repeats] : facts.released_targets) {
    Decision unpublish = {.step = Step::kUnpublish, .path = path, .is_for_repeated_publish = true};
    if (std::ranges::count(facts.attempt.taken, unpublish) < repeats) return unpublish;
  }
  return std::nullopt;
}

}  // namespace

Next PlanReverse(const Facts& facts, const Goal& goal) {
  if (const auto& failures = facts.attempt.failures;
      !failures.empty() && !(goal.force && IsVolumeCall(failures.back().decision.step))) {
    if (auto unpublish = UnpublishForRepeatedPublish(facts, failures.back()))
      return *std::move(unpublish);
    return failures.back().error;
  }
  if (goal.HasTarget()) return PlanUnmount(facts, goal);

  if (facts.other_users > 0) {
    const TargetFacts& user = facts.other_user;
    return BelongsToAnother(
        facts, user,
        Refused("it is in use at {}{}", DescribeUser(user),
                facts.other_users > 1 ? fmt::format(" and {} more", facts.other_users - 1) : ""));
  }
  if (goal.kind == Goal::Kind::kUnstage) return PlanUnstage(facts, goal);
  if (facts.staging.phase != Phase::kAbsent || IsMounted(facts.staging.mount)) {
    return Refused("it is in use: staged at {}", facts.staging.path)
        .WithHint("unstage it first", To(facts, "unstage"));
  }
  if (goal.kind == Goal::Kind::kDetach) return PlanDetach(facts, goal);
  if (facts.attachment.phase == Phase::kAbsent) return Decision{};
  return Refused("it is attached").WithHint("detach it first", To(facts, "detach"));
}

}  // namespace csi_shim
