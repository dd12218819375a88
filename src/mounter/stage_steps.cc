#include <tuple>

#include "kernel_view/holders.h"
#include "mounter/confirmation.h"
#include "mounter/likely_causes.h"
#include "mounter/observe.h"
#include "mounter/sealing.h"
#include "mounter/steps.h"
#include "mounter/volume_call.h"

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
  const bool may_be_sealed = job.state().IsRecordedInUse();
  CSI_TRY(job.records().SaveVolData(job.driver().volume()));
  const auto& on_in_use = job.parts().hooks.on_in_use;
  if (on_in_use) CSI_TRY(on_in_use(job.driver().volume(), job.state()));
  if (may_be_sealed) UnsealBareStaging(job);
  return {};
}

// False if the mount that an earlier stage made is missing, or is covered.
Result<bool> ConfirmStage(Job& job) {
  const MounterParts& parts = job.parts();
  const VolumeState& state = job.state();
  const MountList mounts = CSI_TRY(parts.mounts.AtOrUnder(state.staging_path));
  if (mounts.empty()) return state.ConfirmedMount() == nullptr;
  if (state.stage.identity && CSI_TRY(StateOfStaging(parts, state)) == MountState::kForeign)
    return false;
  Occupant occupant = CSI_TRY(OccupantOf(parts.kernel(), state.staging_path));
  const StagingShape shape = occupant.mount ? StagingShape::kAt : StagingShape::kBelow;
  if (!occupant.mount) occupant.mount = mounts.front();
  const auto footprints = CSI_TRY(FootprintsWith(job, state.staging_path));
  const auto identity =
      CSI_TRY(IdentityToNote(job, state.staging_path, occupant, /*shows_staging=*/false));
  CSI_TRY(job.records().Update(state.stage, [&](Progress& progress) {
    progress.staging_mount = {shape, occupant.mount->read_only, occupant.mount->device};
    progress.footprints = footprints;
    progress.identity = identity;
  }));
  ForgetVanishedDevices(job);
  if (!job.goal().HasTarget()) NoteSurprises(job, state.staging_path, occupant);
  return true;
}

// An rmdir takes away the mount's copies in other namespaces, which keep its filesystem alive.
void DropCopiesOfStage(Job& job) {
  if (job.goal().IsForward() || job.state().Footprints(job.parts().root.boot_id()).empty()) return;
  Disk& disk = job.parts().root.disk();
  const AbsolutePath& staging = job.state().staging_path;
  if (!disk.RemoveEmptyDirectory(staging) && UnsealBareStaging(job))
    std::ignore = disk.RemoveEmptyDirectory(staging);
}

}  // namespace

Result<void> TakeStage(Job& job) {
  const AbsolutePath& staging = job.state().staging_path;
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kStage));
  CSI_TRY(CheckStagingDirectories(job.parts().root.disk(), staging));
  VolumeCall stage = {Step::kStage, job.state().stage, staging, [&] { return RecordUse(job); }};
  if (driver->traits().stages) {
    stage.send = [&](const Call& call) {
      return driver->Stage(request, job.driver().PathForDriver(staging), call);
    };
    stage.confirm = [&] { return ConfirmStage(job); };
    stage.explain = [&](const Error& error) {
      return WithLikelyCause(job, request, staging.Parent(), error);
    };
  }
  return TakeCall(job, stage);
}

Result<void> TakeUnstage(Job& job, const Decision& decision) {
  const MounterParts& parts = job.parts();
  const AbsolutePath& staging = job.state().staging_path;
  CSI_TRY(NoteFootprints(job, staging));
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  VolumeCall unstage = {Step::kUnstage, job.state().stage, staging};
  if (!driver->traits().stages) {
    if (!CSI_TRY(parts.mounts.AtOrUnder(staging)).empty()) {
      CSI_TRY(CheckUnmountedEverywhere(parts.mounts, parts.root.disk(), staging));
    }
    return TakeCall(job, unstage);
  }
  if (decision.seal == SealUse::kLift) UnsealBareStaging(job);
  unstage.send = [&](const Call& call) {
    return driver->Unstage(job.driver().volume(), job.driver().PathForDriver(staging), call);
  };
  unstage.confirm = [&] {
    DropCopiesOfStage(job);
    return true;
  };
  return TakeCall(job, unstage);
}

}  // namespace csi_shim
