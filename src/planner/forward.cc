// The rules for attach, stage and publish.
#include "planner/rules.h"

namespace csi_shim {
namespace {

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
  return !facts.attempt.HasTaken(Step::kSeal) &&
         (target.is_exposed || (target.phase != Phase::kAbsent && goal.seal != target.is_sealed));
}

// For a restage, so it removes no record.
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
  if (!is_published && !is_a_commands && !facts.attempt.HasTaken(Step::kUnstage)) {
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
  if (facts.attempt.HasTaken(Step::kAttach)) return Decision{};
  if (facts.attempt.attaches == true &&
      (goal.kind == Goal::Kind::kAttach || attachment.phase != Phase::kDone ||
       (attachment.is_doubted && !attachment.ownership.pinned))) {
    if (!facts.node) return Decision{Step::kAskNode};
    CSI_TRY(CheckNode(facts));
    return Decision{Step::kAttach};
  }
  if (goal.kind == Goal::Kind::kAttach) {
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
  if (!facts.attempt.request->stages) return staging.phase == Phase::kSkipped ? Decision{} : stage;
  if (!facts.attempt.HasTaken(Step::kStage)) {
    // Where the driver mounts nothing the kernel cannot vouch for it, so `stage` asks again.
    const bool is_vouched_for = IsMounted(staging.mount) || (staging.mount == MountState::kBare &&
                                                             goal.kind != Goal::Kind::kStage);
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
  // With no mount point in its way, a command's first publish needs no second call for any driver.
  const bool is_commands_first = !goal.is_declared && target.phase <= Phase::kUnsent;
  return Decision{.step = Step::kPublish,
                  .path = target.path,
                  .seal = is_commands_first ? SealUse::kDropPlaceholder : SealUse::kLeave};
}

// Some drivers grow a filesystem only before it is published, and some only afterwards. So a
// pending growth gets one try at each moment, when a stage or a first user brings it about.
Next PlanGrowth(const Facts& facts, const Goal& goal) {
  const bool is_published = facts.attempt.HasTaken(Step::kPublish);
  const bool is_first_user = goal.HasTarget() && facts.other_users == 0 &&
                             (is_published || facts.target.phase != Phase::kDone);
  const bool is_due =
      facts.staging.has_pending_growth && (facts.attempt.HasTaken(Step::kStage) || is_first_user);
  const std::size_t tries = (facts.attempt.request.value().stages ? 1 : 0) + (is_published ? 1 : 0);
  return Decision{is_due && facts.attempt.Count(Step::kGrow) < tries ? Step::kGrow : Step::kDone};
}

// The calls of a stage or a mount, in order.
Next PlanCalls(const Facts& facts, const Goal& goal) {
  if (NeedsSealing(facts, goal)) return Decision{Step::kSeal, goal.target};
  if (NeedsClearing(facts.staging.mount) && !facts.attempt.HasTaken(Step::kStage)) {
    return ClearStaging(facts, goal);
  }
  if (NeedsClearing(facts.target.mount)) return Decision{Step::kUnpublish, facts.target.path};
  for (const auto plan : {PlanAttach, PlanStage, PlanGrowth, PlanPublish}) {
    if (Next next = plan(facts, goal); !next || next->step != Step::kDone) return next;
  }
  return Decision{};
}

// The controller is left alone, and may be down, while the attachment stands.
bool MayAttach(const Facts& facts, const Goal& goal) {
  const RequestFacts& request = facts.attempt.request.value();
  const bool is_attached = facts.attachment.phase == Phase::kDone && !facts.attachment.is_doubted;
  return !request.declines_attach &&
         (goal.kind == Goal::Kind::kAttach ||
          (goal.kind == Goal::Kind::kMount && !is_attached && !request.inherits_no_attach));
}

}  // namespace

Next PlanForward(const Facts& facts, const Goal& goal) {
  if (!facts.attempt.failures.empty()) return PlanAfterForwardFailure(facts);
  if (facts.attempt.HasTaken(Step::kPublish)) return PlanGrowth(facts, goal);
  CSI_TRY(CheckTargetIsOurs(facts, goal));
  const bool is_hung =
      facts.staging.mount == MountState::kHung || facts.target.mount == MountState::kHung;
  if (goal.is_declared && !facts.attempt.request) {
    // The driver may be down for long, and the target must not wait for it unsealed.
    if (NeedsSealing(facts, goal)) return Decision{Step::kSeal, goal.target};
    // Slow is not dead: a hung mount is only reported.
    if (is_hung) return Decision{Step::kWait};
    if (IsInPlace(facts, goal)) return Decision{};
  }
  if (goal.kind == Goal::Kind::kPublish && !facts.attempt.request && !IsStaged(facts)) {
    return Refused("it is not staged{}",
                   facts.staging.phase == Phase::kAbsent ? "" : " for certain")
        .WithHint("stage it first", To(facts, "stage"));
  }
  if (!facts.attempt.request) return Decision{Step::kAskDriver};
  // The request's own records would come to conflict with it.
  if (facts.attempt.taken.size() == facts.attempt.Count(Step::kSeal)) {
    CSI_TRY(CheckAdmission(facts, goal));
    if (!facts.attempt.attaches && MayAttach(facts, goal)) return Decision{Step::kAskAttacher};
  }
  if (goal.kind == Goal::Kind::kAttach) return PlanAttach(facts, goal);

  if (facts.staging.misplaced) return MisplacedRecord(facts);
  CSI_TRY(CheckTargetIsVacant(facts.target));
  if (facts.staging.mount == MountState::kForeign) return StrangersMount(facts.staging.path);
  if (!facts.attempt.is_probed) return Decision{Step::kProbe};
  if (is_hung) {
    return Retry("the filesystem at {} does not answer",
                 facts.staging.mount == MountState::kHung ? facts.staging.path : facts.target.path)
        .WithHint("bring its server back, or unmount the volume");
  }
  // Promise 1: the records come before any call. A request that is refused leaves none.
  Decision next = CSI_TRY(PlanCalls(facts, goal));
  if (IsQuestion(next.step) || facts.attempt.HasTaken(Step::kRecordRequest)) return next;
  return Decision{Step::kRecordRequest};
}

}  // namespace csi_shim
