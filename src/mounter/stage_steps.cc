#include <tuple>

#include "kernel_view/holders.h"
#include "mounter/confirmation.h"
#include "mounter/likely_causes.h"
#include "mounter/observe.h"
#include "mounter/sealing.h"
#include "mounter/steps.h"

namespace csi_shim {
namespace {

// A driver would mount through a symlink, somewhere that no record names.
Result<void> CheckStagingDirectories(const Disk& disk, const AbsolutePath& staging) {
  for (const AbsolutePath& directory : {staging.Parent(), staging}) {
    const auto kind = disk.KindOf(directory);
    if (kind && *kind != FileKind::kMissing && *kind != FileKind::kDirectory) {
      return Refused("{} is not a directory", directory).WithHint("move it out of the way");
    }
  }
  return {};
}

Result<void> RecordUse(Job& job) {
  CSI_TRY(job.records().SaveStaging(job.driver().volume()));
  const auto& on_in_use = job.parts().hooks.on_in_use;
  return on_in_use ? on_in_use(job.driver().volume(), job.state()) : Result<void>();
}

// Leaves the stage uncertain if the mount that an earlier one made is missing, or is covered.
Result<void> ConfirmStage(Job& job) {
  const MounterParts& parts = job.parts();
  const VolumeState& state = job.state();
  const StagingMount mount = CSI_TRY(DescribeStagingMount(parts, state));
  if (mount.shape == StagingShape::kNothing && state.ConfirmedMount() != nullptr) return {};
  if (state.staging_identity && CSI_TRY(StateOfStaging(parts, state)) == MountState::kForeign)
    return {};
  Occupant occupant = CSI_TRY(OccupantOf(parts.kernel(), state.staging_path));
  if (mount.shape == StagingShape::kBelow) {
    const MountList below = CSI_TRY(parts.mounts.AtOrUnder(state.staging_path));
    if (!below.empty()) occupant.mount = below.front();
  }
  VolumeRecord record = CSI_TRY(RecordWithFootprints(job, state.staging_path));
  record.staging_mount = mount;
  CSI_TRY(job.records().SaveRecord(record));
  ForgetVanishedDevices(job);
  CSI_TRY(NoteMount(job, state.staging_path, occupant, /*shows_staging=*/false));
  if (!job.goal().HasTarget()) NoteSurprises(job, state.staging_path, occupant);
  return job.records().SetStagePhase(Phase::kDone);
}

}  // namespace

Result<void> TakeStage(Job& job) {
  const VolumeState& state = job.state();
  const AbsolutePath& staging = state.staging_path;
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kStage));
  CSI_TRY(CheckStagingDirectories(job.parts().root.disk(), staging));
  const bool is_first = !state.IsRecordedInUse();
  // A driver that does not share its mounts with us may have made one before it failed.
  const auto is_mounted = [&] {
    return !CheckUnmountedEverywhere(job.parts().mounts, job.parts().root.disk(), staging);
  };
  const auto stage = [&] {
    return job.driver().Send("stage", [&](const Call& call) {
      return driver->Stage(request, job.driver().PathForDriver(staging), call);
    });
  };

  if (auto recorded = RecordUse(job); !recorded) {
    if (is_first && state.staging.Exists() && !is_mounted()) {
      std::ignore = job.records().SetStagePhase(Phase::kUnsent);
    }
    return recorded;
  }
  if (!is_first) UnsealBareStaging(job);
  Result<void> confirmed;
  if (!driver->traits().stages) {
    confirmed = job.records().SetStagePhase(Phase::kSkipped);
  } else if (auto staged = ExpectingNewMount(job, staging, stage)) {
    confirmed = ConfirmStage(job);
  } else {
    const bool may_be_final = is_first && staged.error().code != ErrorCode::kRetry;
    const Aftermath aftermath =
        AfterFailedCall(staged.error(), is_first, may_be_final && is_mounted());
    std::ignore = job.records().SetStagePhase(aftermath.phase);
    std::ignore = NoteFootprints(job, staging);
    const Error error = WithLikelyCause(job, request, staging.Parent(), staged.error());
    return aftermath.is_final ? error : LeftUncertain(job, error);
  }
  return confirmed ? confirmed : LeftUncertain(job, confirmed.error());
}

Result<void> TakeUnstage(Job& job) {
  const AbsolutePath& staging = job.state().staging_path;
  CSI_TRY(NoteFootprints(job, staging));
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  if (driver->traits().stages) {
    CSI_TRY(job.records().SetStagePhase(Phase::kUncertain));
    const auto unstage = [&] {
      return job.driver().Send("unstage", [&](const Call& call) {
        return driver->Unstage(job.driver().volume(), job.driver().PathForDriver(staging), call);
      });
    };
    CSI_TRY(PeelMounts(job, staging, [&] {
      Result<void> unstaged = unstage();
      return !unstaged && UnsealBareStaging(job) ? unstage() : unstaged;
    }));
    // That takes away the copies of the mount in other namespaces, which keep its filesystem alive.
    if (!job.goal().IsForward() && !job.state().Footprints(job.parts().root.boot_id()).empty()) {
      Disk& disk = job.parts().root.disk();
      if (!disk.RemoveEmptyDirectory(staging) && UnsealBareStaging(job))
        std::ignore = disk.RemoveEmptyDirectory(staging);
    }
  } else if (!CSI_TRY(job.parts().mounts.AtOrUnder(staging)).empty()) {
    return CheckUnmountedEverywhere(job.parts().mounts, job.parts().root.disk(), staging);
  }
  return job.records().SetStagePhase(Phase::kUndone);
}

}  // namespace csi_shim
