#include <tuple>

#include "base/text.h"
#include "mounter/holders.h"
#include "mounter/kernel_checks.h"
#include "mounter/steps.h"

namespace csi_shim {
namespace {

Result<bool> StagingIsBare(const VolumeJob& job) {
  return CSI_TRY(job.parts().mounts.AtOrUnder(job.state().staging_path)).empty();
}

Error Misplaced(const VolumeState& state) {
  return Refused("{} is the record of another volume, {}", RecordBeside(state.staging_path),
                 DisplayName(state.staging.record.value()))
      .WithHint(fmt::format("correct the file, or undo that stage with: csi-shim unstage --path {}",
                            ShellQuoted(state.staging_path.str())));
}

Result<void> RemoveStagingRecord(VolumeJob& job) {
  if (!CSI_TRY(job.records().RemoveStaging())) {
    job.outcome().notes.push_back(fmt::format("kept the files that the driver left in {}",
                                              job.state().staging_path.Parent()));
  }
  if (job.parts().hooks.on_free && job.HasName()) {
    job.parts().hooks.on_free(job.volume(), job.state());
  }
  return {};
}

// A driver that trusts a marker of its own can answer OK after a reboot and mount nothing.
// Publishing would then bind the host's disk.
Result<void> InsistOnMount(VolumeJob& job, Driver& driver, const VolumeRequest& request) {
  const VolumeState& state = job.state();
  if (!CSI_TRY(StagingIsLost(job.parts(), state))) return {};
  bool is_published = false;
  for (const Target* user : state.Users()) {
    is_published |= !user->record || CSI_TRY(TargetIsOccupied(job.parts(), user->record->path));
  }
  if (!is_published) {
    CSI_TRY(ClearStaging(job));
    CSI_TRY(job.records().SaveStaging(job.volume()));
    const auto staged = driver.Stage(request, state.staging_path, job.call());
    if (!staged) return LeftUncertain(job, staged.error(), job.CommandFor("unstage"));
    if (!CSI_TRY(StagingIsLost(job.parts(), state))) return {};
  }
  return Refused(
             "the driver answers OK but no longer mounts anything at {}, so writes would land "
             "on the host's own disk",
             state.staging_path)
      .WithHint("restart the driver and repeat this; the volume stays in use");
}

Result<void> RecordAndCallStage(VolumeJob& job, bool pinned, bool& driver_was_called) {
  Driver* driver = CSI_TRY(job.FindDriver());
  const VolumeRequest request = CSI_TRY(job.BuildRequest(SecretsUse::kStage));
  CSI_TRY(SaveSettings(job, pinned));
  CSI_TRY(job.records().SaveStaging(job.volume()));
  if (job.parts().hooks.on_in_use) {
    CSI_TRY(job.parts().hooks.on_in_use(job.volume(), job.state()));
  }
  if (!driver->traits().stages) return {};
  driver_was_called = true;
  return driver->Stage(request, job.state().staging_path, job.call());
}

Result<void> RunStage(VolumeJob& job, bool pinned) {
  const bool is_first = !job.state().IsRecordedInUse() && CSI_TRY(StagingIsBare(job));
  bool was_called = false;
  if (const auto staged = RecordAndCallStage(job, pinned, was_called); !staged) {
    const Error& error = staged.error();
    const bool is_certain = !was_called || error.code != ErrorCode::kRetry;
    // A driver that does not share its mounts with us may have made one before it failed.
    if (is_first && is_certain &&
        (!was_called || CheckUnmountedEverywhere(job.parts(), job.state().staging_path))) {
      CSI_TRY(RemoveStagingRecord(job));
      return was_called ? job.Redact(error) : error;
    }
    return was_called ? LeftUncertain(job, error, job.CommandFor("unstage")) : error;
  }
  if (was_called) {
    const VolumeRequest request = CSI_TRY(job.BuildRequest(SecretsUse::kStage));
    CSI_TRY(InsistOnMount(job, *CSI_TRY(job.FindDriver()), request));
    VolumeRecord record = job.state().record.value();
    const StagingLook look = CSI_TRY(LookAtStaging(job.parts(), job.state()));
    if (look.shape != StagingShape::kNothing) record.look = look;
    const auto saved = job.records().SaveRecord(record);
    if (!saved) return LeftUncertain(job, saved.error(), job.CommandFor("unstage"));
  }
  const auto confirmed = job.records().SetStagePhase(Phase::kDone);
  return confirmed ? confirmed : LeftUncertain(job, confirmed.error(), job.CommandFor("unstage"));
}

// Which device the unstage must free. A stage that was never confirmed has no look yet.
Result<StagingLook> LookBeforeUnstage(VolumeJob& job) {
  const VolumeState& state = job.state();
  StagingLook recorded = state.record ? state.record->look.value_or(StagingLook()) : StagingLook();
  if (state.stage == Phase::kDone || CSI_TRY(StagingIsBare(job))) return recorded;
  StagingLook look = CSI_TRY(LookAtStaging(job.parts(), state));
  if (!look.sole_device) return recorded;
  if (job.HasName()) {
    VolumeRecord record = state.record.value_or(VolumeRecord{.settings = {job.volume()}});
    record.look = look;
    std::ignore = job.records().SaveRecord(record);  // A full disk must not stop a teardown.
  }
  return look;
}

Result<void> CheckStagingIsReadable(const VolumeJob& job) {
  const VolumeState& state = job.state();
  if (state.staging.record) return {};
  return Refused("its record is unreadable, so it stays in use: {}", state.staging.damage)
      .WithHint(fmt::format("write the record anew with: {}", job.CommandFor("stage")));
}

Result<void> RunUnstage(VolumeJob& job) {
  const StagingLook look = CSI_TRY(LookBeforeUnstage(job));
  const auto call = [&]() -> Result<void> {
    CSI_TRY(CheckStagingIsReadable(job));
    return ClearStaging(job);
  };
  CSI_TRY(CallOrForce(
      job, call, [&] { return CheckUnmountedEverywhere(job.parts(), job.state().staging_path); }));
  CSI_TRY(CheckDeviceIsFree(job.parts(), look));
  return RemoveStagingRecord(job);
}

// No record means no call. What is left is at most a directory that a crash or a kubelet made.
Result<void> UnstageWithoutRecord(VolumeJob& job) {
  const AbsolutePath& staging = job.state().staging_path;
  if (!CSI_TRY(StagingIsBare(job))) {
    return Refused("something is mounted at {} but its record is gone, so it stays in use", staging)
        .WithHint(fmt::format("write the record anew with: {}", job.CommandFor("stage")));
  }
  CSI_TRY(CheckUnmountedEverywhere(job.parts(), staging));
  return job.operation().dry_run ? Result<void>() : RemoveStagingRecord(job);
}

}  // namespace

Result<void> SaveSettings(VolumeJob& job, bool pinned) {
  const VolumeState& state = job.state();
  VolumeRecord record = {.tenure = {job.operation().owner}};
  if (state.record && state.IsRecordedInUse()) {
    record = *state.record;
  } else if (state.staging.Exists()) {
    record.tenure = Tenure();  // A kubelet's.
  }
  record.settings = job.settings();
  if (pinned) record.tenure = {job.operation().owner, true};
  return job.records().SaveRecord(record);
}

Result<void> StageStep(VolumeJob& job, bool pinned) {
  const VolumeState& state = job.state();
  if (state.StagingIsMisplaced()) return Misplaced(state);
  // A driver would mount through a symlink, somewhere that no record names.
  for (const AbsolutePath& directory : {state.staging_path.Parent(), state.staging_path}) {
    const auto kind = job.parts().root.disk().KindOf(directory);
    if (kind && *kind != FileKind::kMissing && *kind != FileKind::kDirectory) {
      return Refused("{} is not a directory", directory).WithHint("move it out of the way");
    }
  }
  return job.Take(Step::kStage, [&] { return RunStage(job, pinned); });
}

Result<void> ClearStaging(VolumeJob& job) {
  const AbsolutePath& staging = job.state().staging_path;
  Driver* driver = CSI_TRY(job.FindDriver());
  if (!driver->traits().stages) {
    return CSI_TRY(StagingIsBare(job)) ? Result<void>()
                                       : CheckUnmountedEverywhere(job.parts(), staging);
  }
  CSI_TRY(job.records().SetStagePhase(Phase::kUncertain));
  return PeelMounts(job, staging,
                    [&] { return driver->Unstage(job.volume(), staging, job.call()); });
}

Result<void> UnstageStep(VolumeJob& job) {
  const VolumeState& state = job.state();
  CSI_TRY(CheckHasNoTargets(job));
  if (!state.staging.Exists()) return UnstageWithoutRecord(job);
  if (state.StagingIsMisplaced()) return Misplaced(state);
  if (!job.operation().force) CSI_TRY(CheckStagingIsReadable(job));
  CSI_TRY(CheckNoForeignBind(job.parts(), state));
  return job.Take(Step::kUnstage, [&] { return RunUnstage(job); });
}

}  // namespace csi_shim
