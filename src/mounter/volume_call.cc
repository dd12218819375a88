#include "mounter/volume_call.h"

#include "kernel_view/holders.h"
#include "mounter/confirmation.h"
#include "mounter/observe.h"
#include "mounter/sealing.h"

namespace csi_shim {
namespace {

// The error of a call that leaves its record uncertain, with how to finish from there.
Error LeftUncertain(const Job& job, const Error& error) {
  const Error uncertain = error.As(ErrorCode::kRetry);
  if (!job.goal().IsForward()) {
    return uncertain.WithHint(
        "the record stays, uncertain: repeat this, or force it if the volume is gone for good",
        {.option = "force"});
  }
  if (job.goal().is_declared) return uncertain.WithHint("");
  return uncertain.WithHint(
      "the driver may have acted, so the record stays, uncertain: repeat this to finish, or undo "
      "it",
      RemedyToUndo(job.goal(), job.volume()));
}

// A driver's error rarely says who keeps a mount busy.
Error WithHolders(const Job& job, const AbsolutePath& path, Error error) {
  const Kernel kernel = job.parts().kernel();
  const auto mount = kernel.mounts.Find(path);
  if (error.code == ErrorCode::kRetry || !mount || !*mount) return error;
  const auto scan = job.parts().ScanNode();
  const HolderNames holders = scan ? NamesOf(WhatKeepsBusy(**scan, path)) : HolderNames();
  if (!holders.empty()) error.message += "; " + ListHolders(holders);
  return error;
}

Result<MountState> StateAt(const Job& job, const AbsolutePath& path) {
  const VolumeState& state = job.state();
  return path == state.staging_path
             ? StateOfStaging(job.parts(), state)
             : StateOfTarget(job.parts(), state, path, state.FindTarget(path));
}

// Whatever cannot be seen counts as mounted.
bool MayBeMounted(const Job& job, const VolumeCall& call) {
  if (!call.path) return false;
  const MounterParts& parts = job.parts();
  // A driver that does not share its mounts with us may have made one before it failed.
  if (call.step == Step::kStage)
    return !CheckUnmountedEverywhere(parts.mounts, parts.root.disk(), *call.path);
  const auto occupant = OccupantOf(parts.kernel(), *call.path);
  const auto below = parts.mounts.AtOrUnder(*call.path);
  return !occupant || *occupant || !below || !below->empty();
}

Error AfterFailedForwardCall(Job& job, const VolumeCall& call, const Error& answer,
                             bool was_unsent) {
  // The repeat of a first call is still the first attempt, but cannot take back what that one did.
  const auto& failures = job.attempt().failures;
  const bool is_first = was_unsent || (!failures.empty() && failures.back().call.is_final);
  const bool may_be_final = is_first && answer.code != ErrorCode::kRetry;
  const Aftermath aftermath =
      AfterFailedCall(answer, is_first, may_be_final && MayBeMounted(job, call));
  if (was_unsent) std::ignore = job.records().SetPhase(call.record, aftermath.phase);
  if (call.path) std::ignore = NoteFootprints(job, *call.path);
  const Error error = call.explain ? call.explain(answer) : answer;
  // No detach can follow while the volume is in use.
  const bool stays =
      call.step == Step::kAttach && MayHaveActed(aftermath.phase) && job.state().IsRecordedInUse();
  job.seen().is_final = aftermath.is_final && !stays;
  return job.seen().is_final ? error : LeftUncertain(job, error);
}

// Gives whether all that was mounted at or under `path` has gone.
Result<bool> CheckUnmounted(Job& job, const AbsolutePath& path, std::size_t layers_before) {
  const MountList left = CSI_TRY(job.parts().mounts.AtOrUnder(path));
  if (left.empty()) return true;
  job.seen().has_layers_left =
      left.size() < layers_before && CSI_TRY(StateAt(job, path)) != MountState::kForeign;
  if (job.seen().has_layers_left) return false;
  return WithHolders(
             job, path,
             Failed("the driver answered OK, but {} is still mounted", left.back().mount_point))
      .As(ErrorCode::kRetry)
      .WithHint("the volume stays in use; see the driver's log, then repeat this");
}

Result<void> Send(Job& job, const VolumeCall& call) {
  const auto send = [&] { return job.driver().Send(NameOf(call.step), call.send); };
  Result<void> answer = IsForwardCall(call.step) && call.path
                            ? ExpectingNewMount(job, call.record, *call.path, send)
                            : send();
  if (answer) return answer;
  job.seen().may_yet_act = answer.error().code == ErrorCode::kRetry;
  job.seen().is_bare_and_sealed =
      call.path && call.step != Step::kStage && IsBareAndSealed(job, *call.path);
  const auto& errors = job.operation().suspicions.errors;
  const auto last = errors.find(call.path.value_or(AbsolutePath()).str());
  job.seen().is_as_without_seal =
      last != errors.end() && last->second.find(answer.error().message) != std::string::npos;
  return answer;
}

Result<void> WriteIntent(Job& job, const VolumeCall& call, bool was_unsent) {
  LockedVolume& records = job.records();
  if (!IsForwardCall(call.step)) {
    if (call.record.released) return {};
    CSI_TRY(records.SetPhase(call.record, Phase::kUncertain));
    return call.prepare ? call.prepare() : Result<void>();
  }
  Result<void> intended = call.prepare();
  // With no room for the intent there would be none for the outcome.
  if (intended)
    intended =
        records.Update(call.record, [](Progress& progress) { progress.phase = Phase::kUncertain; });
  if (intended) intended = records.Sync();
  if (!intended && was_unsent && call.record.phase != Phase::kAbsent && !MayBeMounted(job, call)) {
    std::ignore = records.SetPhase(call.record, Phase::kUnsent);
  }
  return intended;
}

}  // namespace

Result<void> TakeCall(Job& job, const VolumeCall& call) {
  const bool is_forward = IsForwardCall(call.step);
  const bool unmounts = !is_forward && call.path && call.send;
  const bool was_unsent = call.step == Step::kStage ? !job.state().IsRecordedInUse()
                                                    : call.record.phase <= Phase::kUnsent;
  CSI_TRY(WriteIntent(job, call, was_unsent));
  const bool had_lost_device = unmounts && CSI_TRY(HasLostDevice(job.parts(), job.state()));
  const std::size_t layers =
      unmounts ? CSI_TRY(job.parts().mounts.AtOrUnder(*call.path)).size() : 0;

  if (const Result<void> answer = call.send ? Send(job, call) : Result<void>(); !answer) {
    if (is_forward) return AfterFailedForwardCall(job, call, answer.error(), was_unsent);
    return LeftUncertain(job,
                         call.path ? WithHolders(job, *call.path, answer.error()) : answer.error());
  }

  if (unmounts && !CSI_TRY(CheckUnmounted(job, *call.path, layers))) return {};
  // A device that the driver has just given up is not one that the volume has lost.
  if (unmounts && !had_lost_device) ForgetVanishedDevices(job);
  const Result<bool> is_confirmed = call.confirm ? call.confirm() : true;
  if (!is_confirmed) {
    if (job.seen().is_rejected) return call.explain(is_confirmed.error());
    return is_forward ? LeftUncertain(job, is_confirmed.error()) : is_confirmed.error();
  }

  if (!*is_confirmed || call.record.released) return {};
  const Phase outcome = !is_forward ? Phase::kUndone : call.send ? Phase::kDone : Phase::kSkipped;
  const Result<void> recorded = job.records().SetPhase(call.record, outcome);
  return recorded ? recorded : LeftUncertain(job, recorded.error());
}

Remedy RemedyToUndo(const Goal& goal, const std::optional<VolumeId>& volume) {
  if (goal.HasTarget())
    return {.operation = "umount", .volume = volume, .subject = goal.target.str()};
  return {.operation = goal.kind == Goal::Kind::kStage ? "unstage" : "detach", .volume = volume};
}

}  // namespace csi_shim
