#include "mounter/steps.h"

#include "base/check.h"

namespace csi_shim {
namespace {

// Writes the resolved options, and starts a new stage's record afresh.
Result<void> SaveSettings(Job& job) {
  const VolumeState& state = job.state();
  const Goal& goal = job.goal();
  VolumeRecord record = {.ownership = {goal.owner}};
  if (state.own.record && state.IsRecordedInUse()) {
    record = *state.own.record;
  } else if (state.staging.Exists()) {
    record.ownership = Ownership();  // A kubelet's.
  }
  record.settings = job.driver().settings();
  if (goal.kind == Goal::Kind::kStage) record.ownership = {goal.owner, true};
  // It says that a confirmation is of a real call. A skipped stage gets it when it is sent.
  if (!record.staging_mount && state.stage != Phase::kSkipped &&
      CSI_TRY(job.driver().FindDriver())->traits().stages) {
    record.staging_mount.emplace();
  }
  return job.records().SaveRecord(record);
}

Result<void> RecordRequest(Job& job) {
  const Goal& goal = job.goal();
  if (!goal.HasTarget()) return SaveSettings(job);
  if (const Target* known = job.state().FindUser(goal.target)) {
    // Whoever wrote an unsent record may have died short of syncing it.
    if (known->phase == Phase::kUnsent) CSI_TRY(job.records().Sync());
    return SaveSettings(job);
  }
  const Target* released = job.state().FindTarget(goal.target);
  TargetRecord record = {job.driver().volume(), goal.target, goal.owner,
                         job.request().target_options};
  record.republished =
      released != nullptr && released->record ? released->record->republished : false;
  // The claim comes first, since it is how an unmount finds all else.
  const auto claim = CSI_TRY(job.records().ClaimTarget(goal.target, job.call()));
  CSI_TRY(SaveSettings(job));
  return job.records().SaveTarget(*claim, record);
}

Result<void> RemoveStaging(Job& job) {
  if (!CSI_TRY(job.records().RemoveStaging())) {
    job.Note(fmt::format("kept the files that the driver left in {}",
                         job.state().staging_path.Parent()));
  }
  if (job.parts().hooks.on_free && job.volume()) {
    job.parts().hooks.on_free(*job.volume(), job.state());
  }
  return {};
}

// The volume works at its old size, so a failure is only a note.
Result<void> Grow(Job& job) {
  if (const auto grown = GrowFilesystem(job, job.state().pending_size.value()); !grown) {
    job.Note("its filesystem is yet to grow: " + grown.error().message);
  }
  return {};
}

}  // namespace

Result<void> Take(Job& job, const Decision& decision) {
  switch (decision.step) {
    case Step::kAttach:
      return TakeAttach(job);
    case Step::kStage:
      return TakeStage(job);
    case Step::kPublish:
      return TakePublish(job);
    case Step::kUnpublish:
      return TakeUnpublish(job, decision.path);
    case Step::kUnstage:
      return TakeUnstage(job);
    case Step::kDetach:
      return TakeDetach(job);
    case Step::kGrow:
      return Grow(job);
    case Step::kRecordRequest:
      return RecordRequest(job);
    case Step::kReleaseTarget:
      return ReleaseTarget(job, decision.path);
    case Step::kRemoveStaging:
      return RemoveStaging(job);
    case Step::kRemoveAttachment:
      return job.records().RemoveAttachment();
    default:
      CSI_CHECK(decision.step == Step::kForgetTarget);
      return job.records().RemoveTarget(decision.path, job.call());
  }
}

Error LeftUncertain(const Job& job, const Error& error) {
  const Goal& goal = job.goal();
  const Error uncertain = error.As(ErrorCode::kRetry);
  if (!goal.IsForward()) {
    return uncertain.WithHint(
        "the record stays, uncertain: repeat this, or force it if the volume is gone for good",
        {.option = "force"});
  }
  if (goal.is_declared) return uncertain.WithHint("");
  return uncertain.WithHint(
      "the driver may have acted, so the record stays, uncertain: repeat this to finish, or undo "
      "it",
      {.operation = goal.HasTarget()                  ? "umount"
                    : goal.kind == Goal::Kind::kStage ? "unstage"
                                                      : "detach",
       .volume = job.volume(),
       .subject = goal.HasTarget() ? goal.target.str() : ""});
}

Result<void> PeelMounts(Job& job, const AbsolutePath& path,
                        const std::function<Result<void>()>& reverse_call) {
  const MountTable& mounts = job.parts().mounts;
  for (std::size_t before = CSI_TRY(mounts.AtOrUnder(path)).size();;) {
    if (const auto undone = reverse_call(); !undone) return LeftUncertain(job, undone.error());
    const MountList left = CSI_TRY(mounts.AtOrUnder(path));
    if (left.empty()) return {};
    if (left.size() >= before) {
      return Retry("the driver answered OK, but {} is still mounted", left.back().mount_point)
          .WithHint("the volume stays in use; see the driver's log, then repeat this");
    }
    before = left.size();
  }
}

}  // namespace csi_shim
