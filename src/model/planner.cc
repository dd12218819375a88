// Every rule for when a step is taken. Within each function the first rule that applies wins.
#include "model/planner.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace csi_shim {
namespace {

using Kind = Goal::Kind;
using Next = Result<Decision>;

Remedy To(const Facts& facts, std::string operation, std::string subject = "") {
  return {.operation = std::move(operation), .volume = facts.volume, .subject = std::move(subject)};
}

Remedy ToForce(const Facts& facts, const AbsolutePath& target) {
  return {"umount", "force", facts.volume, target.str()};
}

Error BelongsToAnother(const Facts& facts, const TargetFacts& target, const Error& error) {
  if (!target.damage.empty()) return error.WithHint("unmount that target by force");
  if (target.owner == kManualOwner) {
    return error.WithHint("unmount it first", To(facts, "umount", target.path.str()));
  }
  if (IsManual(target.owner)) {
    return error.WithHint("that agent must unmount it, or else name it as the owner",
                          {.option = "owner"});
  }
  return error.WithHint(fmt::format("owner {} must withdraw it", Quoted(target.owner)));
}

Error OwnedByAnother(const Facts& facts) {
  const TargetFacts& target = facts.target;
  return BelongsToAnother(facts, target,
                          Refused("{} belongs to owner {}", target.path, Quoted(target.owner)));
}

Error ContentInTheWay(const TargetFacts& target) {
  return Refused(
             "{} is not mounted and has content, which a mount would hide and a driver could "
             "delete",
             target.path)
      .WithHint("move that content away first");
}

Error MisplacedRecord(const Facts& facts) {
  return Refused("the record beside {} is that of another volume, {}", facts.staging.path,
                 DisplayName(facts.staging.misplaced.value()))
      .WithHint("correct the file");
}

// Promise 5: a stranger's mount is neither taken for the volume nor handed to the driver.
Error StrangersMount(const AbsolutePath& path) {
  return Refused("the mount at {} is not the one that the driver made, so it is left alone", path)
      .WithHint("when nothing uses it, run: umount " + ShellQuoted(path.str()));
}

bool IsStaged(const Facts& facts) {
  return facts.staging.phase == Phase::kDone || facts.staging.phase == Phase::kSkipped;
}

// Repeating the forward call on such a mount would only add a layer.
bool NeedsClearing(MountState mount) {
  return mount == MountState::kBroken || mount == MountState::kStacked;
}

bool IsSound(MountState mount) {
  return mount == MountState::kBare || mount == MountState::kMounted;
}

// ---- Forward: attach, stage, publish ----

// Whether a declared mount needs nothing, which the daemon must learn without a driver or a probe.
bool IsInPlace(const Facts& facts, const Goal& goal) {
  const AttachmentFacts& attachment = facts.attachment;
  const bool is_attached =
      attachment.phase == Phase::kAbsent ||
      (attachment.phase == Phase::kDone && (!attachment.is_doubted || attachment.ownership.pinned));
  // A stage that others share is theirs to repair, as long as this target works without it.
  const bool needs_restage = !IsSound(facts.staging.mount) &&
                             facts.staging.mount != MountState::kForeign &&
                             goal.may_interrupt_others;
  return is_attached && IsStaged(facts) && !needs_restage && facts.target.phase == Phase::kDone &&
         IsSound(facts.target.mount);
}

Result<void> CheckTargetIsOurs(const Facts& facts, const Goal& goal) {
  const TargetFacts& target = facts.target;
  if (target.phase != Phase::kAbsent && !target.damage.empty()) {
    return Refused("the record of {} is unreadable: {}", target.path, target.damage)
        .WithHint("unmount it by force first", ToForce(facts, target.path));
  }
  if (target.phase != Phase::kAbsent && target.owner != goal.owner) return OwnedByAnother(facts);
  return {};
}

// Promise 4: nothing is published over a user's files or a stranger's mount.
Result<void> CheckTargetIsVacant(const TargetFacts& target) {
  if (!MayHaveActed(target.phase) && IsMounted(target.mount)) {
    return Refused("something that we have no record of is mounted at {}", target.path)
        .WithHint("choose another path, or unmount that first");
  }
  if (target.mount == MountState::kForeign) return StrangersMount(target.path);
  if (target.has_content) return ContentInTheWay(target);
  return {};
}

// Promise 10: the seal comes before any call.
bool NeedsSealing(const Facts& facts, const Goal& goal) {
  const TargetFacts& target = facts.target;
  return !facts.taken.contains(Step::kSeal) &&
         (target.is_exposed || (target.phase != Phase::kAbsent && goal.seal != target.is_sealed));
}

// A failed forward call ends the attempt, after what must not be left as it is.
Next AfterForwardFailure(const Facts& facts, const Facts::Failure& failure) {
  // The driver turned it down, so the volume is neither attached nor in use.
  if (failure.step == Step::kAttach && facts.attachment.phase == Phase::kUnsent) {
    return Decision{Step::kRemoveAttachment};
  }
  if (failure.step == Step::kStage && facts.staging.phase == Phase::kUnsent) {
    return Decision{Step::kRemoveStaging};
  }
  // A mount that is not what was asked for, such as a writable one for a reader, must not stay.
  if (failure.step == Step::kPublish && facts.target.is_rejected &&
      MayHaveActed(facts.target.phase)) {
    return Decision{Step::kUnpublish, facts.target.path};
  }
  return failure.error;
}

// Every record is kept.
Next UnpublishAllAndUnstage(const Facts& facts) {
  for (const TargetFacts* user : {&facts.target, &facts.other_user}) {
    if (!MayHaveActed(user->phase)) continue;
    if (!user->damage.empty()) return Refused("a record of a target is unreadable");
    CSI_TRY(CheckTargetIsVacant(*user));
    return Decision{Step::kUnpublish, user->path};
  }
  return Decision{Step::kUnstage, facts.staging.path};
}

// Unstages a mount that is of no use, keeping its record. Nobody else may lose a mount by that.
Next ClearStaging(const Facts& facts, const Goal& goal) {
  const StagingFacts& staging = facts.staging;
  const bool others_depend = MayHaveActed(facts.other_user.phase) && !goal.may_interrupt_others;
  if (others_depend || (staging.ownership.pinned && staging.ownership.owner != goal.owner)) {
    return Refused("its staging mount is {} and it needs a restage, but others still use it",
                   staging.mount == MountState::kBroken ? "broken" : "stacked")
        .WithHint("unmount its other targets and unstage it, then mount it again");
  }
  if (!facts.binds) return Decision{Step::kFindBinds};
  if (facts.binds->reason) return *facts.binds->reason;
  return UnpublishAllAndUnstage(facts);
}

// A driver that trusts a marker of its own can answer OK after a reboot and mount nothing.
// Publishing would then bind the host's disk, so unstage and stage once, then refuse.
Next InsistOnStagingMount(const Facts& facts, const Goal& goal) {
  const bool is_published = IsMounted(facts.target.mount) || IsMounted(facts.other_user.mount) ||
                            !facts.other_user.damage.empty();
  const bool is_a_commands =
      goal.is_declared && !goal.may_interrupt_others && MayHaveActed(facts.other_user.phase);
  if (!is_published && !is_a_commands && !facts.taken.contains(Step::kUnstage)) {
    return UnpublishAllAndUnstage(facts);
  }
  return Refused(
             "the driver answers OK but no longer mounts anything at {}, so writes would land "
             "on the host's own disk",
             facts.staging.path)
      .WithHint("restart the driver and repeat this; the volume stays in use");
}

Next PlanAttach(const Facts& facts, const Goal& goal) {
  const AttachmentFacts& attachment = facts.attachment;
  if (facts.taken.contains(Step::kAttach)) return Decision{};
  if (facts.driver->attaches && (goal.kind == Kind::kAttach || attachment.phase != Phase::kDone ||
                                 (attachment.is_doubted && !attachment.ownership.pinned))) {
    return Decision{Step::kAttach};
  }
  if (goal.kind == Kind::kAttach) {
    return Decision{.note = "this driver does not attach, so there was nothing to do"};
  }
  if (attachment.phase == Phase::kAbsent || attachment.phase == Phase::kDone) return Decision{};
  // A stage or a publish passes on the attachment's context, which must be this boot's.
  return Refused("its attachment is {}, so its device may be another's by now",
                 attachment.phase == Phase::kLapsed
                     ? "from an earlier boot or of a disk that is gone"
                     : "not confirmed")
      .WithHint("attach it first", To(facts, "attach"));
}

Next PlanStage(const Facts& facts, const Goal& goal) {
  const StagingFacts& staging = facts.staging;
  Decision stage = {Step::kStage, staging.path};
  // With a driver that does not stage, the step only writes the record that says "in use".
  if (!facts.driver->stages) return staging.phase == Phase::kSkipped ? Decision{} : stage;
  if (!facts.taken.contains(Step::kStage)) {
    // Where the driver mounts nothing the kernel cannot vouch for it, so `stage` asks again.
    const bool is_vouched_for = IsMounted(staging.mount) ||
                                (staging.mount == MountState::kBare && goal.kind != Kind::kStage);
    return staging.phase == Phase::kDone && is_vouched_for ? Decision{} : stage;
  }
  if (staging.phase == Phase::kUndone) return stage;
  return staging.mount == MountState::kLost ? InsistOnStagingMount(facts, goal) : Decision{};
}

Next PlanPublish(const Facts& facts, const Goal& goal) {
  const TargetFacts& target = facts.target;
  if (!goal.HasTarget() || (target.phase == Phase::kDone && IsSound(target.mount))) {
    return Decision{};
  }
  if (facts.staging.has_gone_read_only && !goal.read_only) {
    return Refused("its filesystem has gone read-only since it was staged, and needs a restage")
        .WithHint("unmount its targets, unstage it and mount it again; or mount it read-only",
                  {.option = "readOnly"});
  }
  return Decision{Step::kPublish, target.path};
}

// Some drivers grow a filesystem only before it is published, and some only afterwards. So a
// pending growth gets one try at each moment, when a stage or a first user brings it about.
Next PlanGrowth(const Facts& facts, const Goal& goal) {
  const bool is_published = facts.taken.contains(Step::kPublish);
  const bool is_first_user = goal.HasTarget() && facts.other_users == 0 &&
                             (is_published || facts.target.phase != Phase::kDone);
  const bool is_due =
      facts.staging.has_pending_growth && (facts.taken.contains(Step::kStage) || is_first_user);
  const std::size_t tries = (facts.driver.value().stages ? 1 : 0) + (is_published ? 1 : 0);
  return Decision{is_due && facts.taken.count(Step::kGrow) < tries ? Step::kGrow : Step::kDone};
}

// The calls of a stage or a mount, in order.
Next PlanCalls(const Facts& facts, const Goal& goal) {
  if (NeedsSealing(facts, goal)) return Decision{Step::kSeal, goal.target};
  if (NeedsClearing(facts.staging.mount) && !facts.taken.contains(Step::kStage)) {
    return ClearStaging(facts, goal);
  }
  if (NeedsClearing(facts.target.mount)) return Decision{Step::kUnpublish, facts.target.path};
  for (const auto plan : {PlanAttach, PlanStage, PlanGrowth, PlanPublish}) {
    if (Next next = plan(facts, goal); !next || next->step != Step::kDone) return next;
  }
  return Decision{};
}

Next PlanForward(const Facts& facts, const Goal& goal) {
  if (facts.failure) return AfterForwardFailure(facts, *facts.failure);
  if (facts.taken.contains(Step::kPublish)) return PlanGrowth(facts, goal);
  CSI_TRY(CheckTargetIsOurs(facts, goal));
  const bool is_hung =
      facts.staging.mount == MountState::kHung || facts.target.mount == MountState::kHung;
  if (goal.is_declared && !facts.driver) {
    // The driver may be down for long, and the target must not wait for it unsealed.
    if (NeedsSealing(facts, goal)) return Decision{Step::kSeal, goal.target};
    // Slow is not dead: a hung mount is only reported.
    if (is_hung) return Decision{Step::kWait};
    if (IsInPlace(facts, goal)) return Decision{};
  }
  if (goal.kind == Kind::kPublish && !facts.driver && !IsStaged(facts)) {
    return Refused("it is not staged{}",
                   facts.staging.phase == Phase::kAbsent ? "" : " for certain")
        .WithHint("stage it first", To(facts, "stage"));
  }
  if (!facts.driver) return Decision{Step::kAskDriver};
  if (goal.kind == Kind::kAttach) return PlanAttach(facts, goal);

  if (facts.staging.misplaced) return MisplacedRecord(facts);
  CSI_TRY(CheckTargetIsVacant(facts.target));
  if (facts.staging.mount == MountState::kForeign) return StrangersMount(facts.staging.path);
  if (!facts.is_probed) return Decision{Step::kProbe};
  if (is_hung) {
    return Retry("the filesystem at {} does not answer",
                 facts.staging.mount == MountState::kHung ? facts.staging.path : facts.target.path)
        .WithHint("bring its server back, or unmount the volume");
  }
  // Promise 1: the records come before any call. A request that is refused leaves none.
  Decision next = CSI_TRY(PlanCalls(facts, goal));
  if (IsQuestion(next.step) || facts.taken.contains(Step::kRecordRequest)) return next;
  return Decision{Step::kRecordRequest};
}

// ---- Reverse: unpublish, unstage, detach ----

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
  if (!facts.failure || facts.failure->step != step) return std::nullopt;
  return facts.failure->error;
}

// Promise 11: a kubelet that finds no record of a pod's volume, or of a raw device's stage, retries
// that teardown for ever. It takes any other missing record for success.
Next UnlessKubeletNeedsRecord(const Facts& facts, Decision next, bool is_done_with_record) {
  if (!facts.kubelet_needs_record) return Decision{Step::kAskKubelet, next.path};
  if (!*facts.kubelet_needs_record) return next;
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
    return target.is_kubelets ? UnlessKubeletNeedsRecord(facts, release, true) : release;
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
  if (IsQuestion(next.step) || !target.is_kubelets) return next;
  return UnlessKubeletNeedsRecord(facts, next, false);
}

// Promise 2: no record means no call. What is left is at most a directory.
Next PlanUnstageWithoutRecord(const Facts& facts) {
  const StagingFacts& staging = facts.staging;
  if (IsMounted(staging.mount)) {
    return Refused("something is mounted at {} but its record is gone, so it stays in use",
                   staging.path)
        .WithHint("write the record anew", To(facts, "stage"));
  }
  if (facts.taken.contains(Step::kRemoveStaging)) return Decision{};
  if (!facts.unmounted_everywhere) return Decision{Step::kSearchNamespaces, staging.path};
  CSI_TRY(*facts.unmounted_everywhere);
  return Decision{Step::kRemoveStaging, staging.path};
}

Next PlanUnstage(const Facts& facts, const Goal& goal) {
  const StagingFacts& staging = facts.staging;
  if (staging.phase == Phase::kAbsent) return PlanUnstageWithoutRecord(facts);
  if (staging.misplaced) return MisplacedRecord(facts);
  if (staging.mount == MountState::kForeign) return StrangersMount(staging.path);

  Decision next = {MayHaveActed(staging.phase) ? Step::kUnstage : Step::kRemoveStaging,
                   staging.path};
  std::optional<Error> obstacle = FailureOf(facts, Step::kUnstage);
  if (!staging.damage.empty()) {
    obstacle = Refused("its record is unreadable, so it stays in use: {}", staging.damage)
                   .WithHint("write the record anew", To(facts, "stage"));
  }
  if (obstacle) {
    next = CSI_TRY(ForceOrGiveUp(facts, goal, *obstacle, {Step::kRemoveStaging, staging.path}));
  }
  if (IsQuestion(next.step)) return next;
  next =
      CSI_TRY(next.step == Step::kUnstage
                  ? UnlessHeld(facts.holders_before_call, goal, Step::kFindHoldersBeforeCall, next)
                  : UnlessHeld(facts.holders, goal, Step::kFindHolders, next));
  if (IsQuestion(next.step) || !staging.is_kubelets_device) return next;
  return UnlessKubeletNeedsRecord(facts, next, goal.HasTarget());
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
  // A power cut can keep a mount's claim and its attachment, and lose the target's record between.
  const bool is_of_this_mount =
      facts.target.is_linked && attachment.ownership == Ownership{goal.owner};
  if (goal.keeps_attachment || (stays(attachment.ownership) && !is_damaged && !is_of_this_mount)) {
    return Decision{};
  }
  return PlanDetach(facts, goal);
}

Next PlanUnmount(const Facts& facts, const Goal& goal) {
  const TargetFacts& target = facts.target;
  if (facts.taken.contains(Step::kForgetTarget)) return Decision{};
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
  if (goal.kind == Kind::kUnmount) {
    if (Next next = PlanRestOfUnmount(facts, goal); !next || next->step != Step::kDone) return next;
  }
  // A sound released record stays for as long as a repeated unmount has anything to finish.
  const bool forgets = goal.forgets_target || !target.is_released ||
                       (!target.damage.empty() && goal.kind == Kind::kUnmount);
  return forgets ? Decision{Step::kForgetTarget, target.path} : Decision{};
}

Next PlanReverse(const Facts& facts, const Goal& goal) {
  if (const auto& failure = facts.failure;
      failure && !(goal.force && IsVolumeCall(failure->step))) {
    // A driver that counts its publishes wants an unpublish for each, also for one that was lost.
    if ((failure->step == Step::kUnstage || failure->step == Step::kDetach) &&
        IsFinalAnswer(failure->error.grpc_status) && facts.released_target) {
      return Decision{Step::kUnpublish, *facts.released_target};
    }
    return failure->error;
  }
  if (goal.HasTarget()) return PlanUnmount(facts, goal);

  if (facts.other_users > 0) {
    const TargetFacts& user = facts.other_user;
    return BelongsToAnother(
        facts, user,
        Refused("it is in use at {}{}",
                user.damage.empty() ? user.path.str()
                                    : "a target whose record is damaged (" + user.damage + ")",
                facts.other_users > 1 ? fmt::format(" and {} more", facts.other_users - 1) : ""));
  }
  if (goal.kind == Kind::kUnstage) return PlanUnstage(facts, goal);
  if (facts.staging.phase != Phase::kAbsent || IsMounted(facts.staging.mount)) {
    return Refused("it is in use: staged at {}", facts.staging.path)
        .WithHint("unstage it first", To(facts, "unstage"));
  }
  if (goal.kind == Kind::kDetach) return PlanDetach(facts, goal);
  if (facts.attachment.phase == Phase::kAbsent) return Decision{};
  return Refused("it is attached").WithHint("detach it first", To(facts, "detach"));
}

}  // namespace

std::string_view NameOf(Step step) {
  constexpr auto kNames = std::to_array<std::string_view>({"attach",
                                                           "stage",
                                                           "publish",
                                                           "unpublish",
                                                           "unstage",
                                                           "detach",
                                                           "grow",
                                                           "record the request",
                                                           "seal",
                                                           "release the target",
                                                           "remove the staging record",
                                                           "remove the attachment record",
                                                           "forget the target",
                                                           "ask the driver",
                                                           "probe",
                                                           "compare views",
                                                           "find binds",
                                                           "find holders before a call",
                                                           "find holders",
                                                           "search namespaces",
                                                           "ask kubelet",
                                                           "done",
                                                           "wait"});
  return kNames.at(static_cast<std::size_t>(step));
}

Result<Decision> NextStep(const Facts& facts, const Goal& goal) {
  Next next = goal.IsForward() ? PlanForward(facts, goal) : PlanReverse(facts, goal);
  if (!next || next->step >= Step::kAskDriver || !facts.is_confirmed_elsewhere) return next;
  // That we cannot see a mount does not show that it is gone.
  if (!facts.same_view) return Decision{Step::kCompareViews};
  CSI_TRY(*facts.same_view);
  return next;
}

// INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS, PERMISSION_DENIED, FAILED_PRECONDITION,
// OUT_OF_RANGE, UNIMPLEMENTED and UNAUTHENTICATED.
bool IsTurnedDown(int grpc_status) {
  return std::ranges::count(std::array{3, 5, 6, 7, 9, 11, 12, 16}, grpc_status) > 0;
}

// Those, and UNKNOWN, INTERNAL and DATA_LOSS.
bool IsFinalAnswer(int grpc_status) {
  return IsTurnedDown(grpc_status) || std::ranges::count(std::array{2, 13, 15}, grpc_status) > 0;
}

// INVALID_ARGUMENT, NOT_FOUND, OUT_OF_RANGE, UNIMPLEMENTED and UNAUTHENTICATED are about the
// request.
bool SealMayExplain(const Error& error) {
  return error.code != ErrorCode::kRetry &&
         std::ranges::count(std::array{3, 5, 11, 12, 16}, error.grpc_status) == 0;
}

Aftermath AfterFailedCall(const Error& error, bool is_first_attempt, bool is_mounted) {
  if (error.code == ErrorCode::kRetry || !is_first_attempt || is_mounted) {
    return {Phase::kUncertain, false};
  }
  // After INTERNAL, a reply that we cannot use or a FlexVolume failure, the driver may have acted.
  return {IsTurnedDown(error.grpc_status) ? Phase::kUnsent : Phase::kUncertain, true};
}

}  // namespace csi_shim
