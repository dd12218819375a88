#include "reconcile/reconciler.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/log.h"
#include "base/text.h"
#include "reconcile/repair_rules.h"
#include "store/locked_volume.h"
#include "store/target_claims.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

// An attachment that a one-shot command made is that owner's to repair.
bool MayAttachAgain(const VolumeState& state, const std::vector<Wish>& wishes) {
  return state.attach == Phase::kDone && !state.attachment.record->tenure.pinned &&
         std::ranges::count(wishes, Wish::Kind::kWanted, &Wish::kind) > 0;
}

}  // namespace

Result<VolumeStatus> Reconciler::Read(const VolumeKey& key) const {
  const MounterParts& parts = parts_.mounter.parts();
  return StatusOf(parts, CSI_TRY(ReadVolume(parts.root, key)));
}

std::optional<VolumeReport> Reconciler::Describe(VolumeStatus status) const {
  const Observed observed = parts_.observations.Of(status.state.key);
  status.problem = DescribeTrouble(status, observed);
  status.last_error = observed.last_error;
  for (const Wish& wish : parts_.desired.Of(status.state.key)) {
    if (wish.kind == Wish::Kind::kWanted) AddWanted(status, wish.mount);
  }
  if (!status.IsPresent() && status.targets.empty()) return std::nullopt;
  return ReportOf(status);
}

void Reconciler::Report(VolumeStatus status) {
  const VolumeKey key = status.state.key;
  auto report = Describe(std::move(status));
  if (!report) return parts_.feed.Remove(key);
  const auto earlier = parts_.feed.Find(key);
  const std::string name = report->volume ? DisplayName(*report->volume) : report->staging_path;
  if (!report->problem.empty() && (!earlier || earlier->problem != report->problem)) {
    Log(LogLevel::kWarning, "{}: {}", name, report->problem);
  }
  for (const TargetReport& target : report->targets) {
    if (target.state != TargetSummary::kLost) continue;
    if (earlier && std::ranges::count(earlier->targets, target) > 0) continue;
    Log(LogLevel::kWarning, "{}: the mount at {} is lost", name, target.path);
  }
  parts_.feed.Put(std::move(*report));
}

MounterHooks Reconciler::HooksFor(const std::function<Reconciler&()>& self) {
  return {
      .on_in_use =
          [self](const VolumeId&, const VolumeState& state) {
            self().OnUseChanged(state);
            return Result<void>();
          },
      .on_free = [self](const VolumeId&, const VolumeState& state) { self().OnUseChanged(state); },
      .on_step = [self](const VolumeId& volume, Step step, std::chrono::nanoseconds,
                        const Result<void>&) { self().OnStep(volume, step); }};
}

void Reconciler::OnStep(const VolumeId& volume, Step step) {
  const TimePoint now = parts_.clock.Now();
  parts_.observations.Update(*VolumeKey::Of(volume), [&](Observed& observed) {
    if (step == Step::kAttach || step == Step::kDetach) {
      observed.attachment_changed = now;
      observed.seems_detached = false;
    } else {
      observed.mounts_changed = now;
    }
    if (step == Step::kUnstage) observed.notice.clear();
  });
}

void Reconciler::OnUseChanged(const VolumeState& state) {
  Report(StatusOf(parts_.mounter.parts(), state));
}

Operation Reconciler::OperationFor(const VolumeKey& key, const Wish& wish,
                                   std::stop_token stop) const {
  Operation operation = {.call = {.timeout = parts_.call_timeout, .stop = std::move(stop)},
                         .endpoints = wish.mount.endpoints,
                         .owner = wish.mount.owner};
  if (wish.kind != Wish::Kind::kUndeclared) {
    operation.is_still_wanted = [this, key, &wish] { return parts_.desired.IsCurrent(key, wish); };
  }
  return operation;
}

Result<void> Reconciler::Release(const VolumeState& state, const Wish& wish, std::stop_token stop) {
  const VolumeKey& key = state.key;
  const MountRequest& request = wish.mount.request;
  StateRoot& root = parts_.mounter.parts().root;
  Operation operation = OperationFor(key, wish, std::move(stop));
  operation.detach_secrets_path = request.options.controller_secrets_path
                                      ? request.options.controller_secrets_path
                                      : request.options.secrets_path;
  const Target* target = state.FindTarget(request.target);
  if (target != nullptr && (!target->record || target->record->owner == wish.mount.owner)) {
    CSI_TRY(parts_.mounter.Unmount(request.target, operation, key));
    Log(LogLevel::kInfo, "unmounted {} from {}", DisplayName(request.volume), request.target);
    return {};
  }
  // It has no record of its own: it never started, or a crash or a person removed that.
  if (target == nullptr && CSI_TRY(ReadClaim(root, request.target)) == key &&
      CSI_TRY(parts_.mounter.parts().mounts.Find(request.target))) {
    return Refused("{} is mounted but its record is gone, so the volume stays in use",
                   request.target)
        .WithHint("when nothing uses it, run: umount " + ShellQuoted(request.target.str()));
  }
  if (state.targets.empty()) {
    const auto is_ours = [](const Tenure& tenure) { return tenure.owner != kManualOwner; };
    const bool staged_by_us =
        state.staging.Exists() && state.record && is_ours(state.record->tenure);
    if (staged_by_us) CSI_TRY(parts_.mounter.Unstage(request.volume, operation));
    if ((staged_by_us || !state.staging.Exists()) && state.attachment.record &&
        is_ours(state.attachment.record->tenure)) {
      CSI_TRY(parts_.mounter.Detach(request.volume, operation));
    }
  }
  LockedVolume records = CSI_TRY(LockedVolume::Open(root, key, operation.call));
  if (records.state().FindTarget(request.target) != nullptr) return {};
  if (!records.state().staging.Exists()) {
    std::ignore = root.disk().RemoveEmptyDirectory(records.state().staging_path.Parent());
  }
  return records.RemoveTarget(request.target, operation.call);
}

// An attachment that is uncertain is made again by the next mount, and is never detached for that.
Result<void> Reconciler::DoubtAttachment(const VolumeStatus& status, std::stop_token stop) {
  const Call call = {.timeout = parts_.call_timeout, .stop = std::move(stop)};
  LockedVolume records =
      CSI_TRY(LockedVolume::Open(parts_.mounter.parts().root, status.state.key, call));
  if (records.state().attach != Phase::kDone) return {};
  return records.SetAttachPhase(Phase::kUncertain);
}

Result<void> Reconciler::MountOrRepair(const VolumeStatus& status, const Wish& wish,
                                       const std::vector<Wish>& wishes, std::stop_token stop) {
  const VolumeKey& key = status.state.key;
  const MountRequest& request = wish.mount.request;
  Operation operation = OperationFor(key, wish, std::move(stop));
  operation.may_interrupt_others = IsWhollyDeclared(status.state, wishes);
  const Outcome outcome = CSI_TRY(parts_.mounter.Mount(request, operation));
  Log(LogLevel::kInfo, "mounted {} at {}", DisplayName(request.volume), request.target);
  parts_.observations.Update(key, [&](Observed& observed) {
    // Mount has looked into both itself.
    observed.sick_mounts.erase(request.target);
    observed.sick_mounts.erase(status.state.staging_path);
    if (!outcome.notes.empty()) observed.notice = outcome.notes.back();
  });
  return {};
}

// One wish that fails does not hold up the others. Gives the first error.
Result<void> Reconciler::Converge(const VolumeKey& key, std::vector<Wish>& mounted,
                                  std::vector<Wish>& released, std::stop_token stop) {
  Result<void> result;
  const auto attempt = [&](const Result<void>& outcome, const Wish& wish) {
    // A wish that changed meanwhile has marked the key again, and its failure means nothing.
    const bool counts = wish.kind == Wish::Kind::kUndeclared || parts_.desired.IsCurrent(key, wish);
    if (!outcome && result && counts) result = outcome;
    return static_cast<bool>(outcome);
  };
  const std::vector<Wish> wishes = parts_.desired.Of(key);
  VolumeStatus status = CSI_TRY(Read(key));
  Report(status);
  bool is_stale = false;
  const auto release = [&](const Wish& wish) -> Result<void> {
    if (std::exchange(is_stale, true)) status = CSI_TRY(Read(key));
    return Release(status.state, wish, stop);
  };
  for (const Wish& wish : UnfinishedTeardowns(status.state, wishes)) attempt(release(wish), wish);
  for (const Wish& wish : wishes) {
    if (wish.kind == Wish::Kind::kWithdrawn && attempt(release(wish), wish))
      released.push_back(wish);
  }

  if (parts_.observations.Of(key).seems_detached && MayAttachAgain(status.state, wishes)) {
    CSI_TRY(DoubtAttachment(status, stop));
    is_stale = true;
  }
  for (const Wish& wish : wishes) {
    if (wish.kind != Wish::Kind::kWanted) continue;
    if (std::exchange(is_stale, false)) status = CSI_TRY(Read(key));
    const Verdict verdict = Judge(status, parts_.observations.Of(key), wish, wishes);
    is_stale = verdict == Verdict::kMount;
    if (verdict == Verdict::kNotAllOurs) {
      attempt(Refused("{} needs a restage, and the volume has users that are not declared",
                      wish.mount.request.target)
                  .WithHint("unmount those by hand"),
              wish);
    } else if (verdict == Verdict::kSound ||
               (is_stale && attempt(MountOrRepair(status, wish, wishes, stop), wish))) {
      mounted.push_back(wish);
    }
  }
  return result;
}

RunOutcome Reconciler::Reconcile(const VolumeKey& key, std::stop_token stop) {
  std::vector<Wish> mounted;
  std::vector<Wish> released;
  Result<void> result = Converge(key, mounted, released, stop);
  if (!result && !stop.stop_requested())
    Log(LogLevel::kError, "{}", csi_shim::Describe(result.error()));
  parts_.observations.Update(
      key, [&](Observed& observed) { observed.last_error = result ? "" : result.error().message; });

  // Watchers learn of it before a waiting request returns.
  const auto status = Read(key);
  if (!status) return RunOutcome::kFailed;
  parts_.desired.NoteRecords(status->state);
  parts_.observations.Update(key, [&](Observed& observed) {
    std::erase_if(observed.sick_mounts, [&](const auto& sick) {
      return sick.first == status->state.staging_path
                 ? !status->in_use
                 : status->state.FindTarget(sick.first) == nullptr;
    });
  });
  Report(*status);
  if (!parts_.feed.Find(key)) parts_.observations.Forget(key);

  bool is_done = static_cast<bool>(result);
  for (const Wish& wish : released)
    is_done &= static_cast<bool>(parts_.desired.MarkReleased(key, wish));
  for (const Wish& wish : mounted) {
    // A later wish's restage unpublishes the earlier ones.
    const Target* target = status->state.FindTarget(wish.mount.request.target);
    const bool stands = target != nullptr && !target->released && target->phase == Phase::kDone;
    if (stands) parts_.desired.MarkMounted(key, wish);
    is_done &= stands;
  }
  return is_done ? RunOutcome::kDone : RunOutcome::kFailed;
}

bool Reconciler::NeedsLook(const VolumeStatus& status) const {
  const VolumeKey& key = status.state.key;
  const auto reported = parts_.feed.Find(key);
  const auto report = Describe(status);
  if (reported ? report != *reported : report.has_value()) return true;
  const std::vector<Wish> wishes = parts_.desired.Of(key);
  const Observed observed = parts_.observations.Of(key);
  return !UnfinishedTeardowns(status.state, wishes).empty() ||
         std::ranges::any_of(wishes, [&](const Wish& wish) {
           return wish.kind == Wish::Kind::kWithdrawn ||
                  (wish.kind == Wish::Kind::kWanted &&
                   Judge(status, observed, wish, wishes) == Verdict::kMount);
         });
}

Result<std::vector<VolumeKey>> Reconciler::Recover() {
  const MounterParts& parts = parts_.mounter.parts();
  const std::vector<VolumeKey> wished = parts_.desired.Keys();
  std::set<VolumeKey> keys(wished.begin(), wished.end());
  std::vector<VolumeStatus> volumes = CSI_TRY(ListVolumes(parts));
  for (VolumeStatus& status : volumes) {
    keys.insert(status.state.key);
    parts_.desired.NoteRecords(status.state);
    Report(std::move(status));
  }
  for (const VolumeKey& key : wished) {
    if (!parts_.feed.Find(key)) Report({.state = {key, parts.root.layout().StagingPath(key)}});
  }
  return std::vector(keys.begin(), keys.end());
}

}  // namespace csi_shim
