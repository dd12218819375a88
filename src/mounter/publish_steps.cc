#include <algorithm>
#include <tuple>

#include "base/check.h"
#include "mounter/confirmation.h"
#include "mounter/observe.h"
#include "mounter/sealing.h"
#include "mounter/steps.h"
#include "mounts/holders.h"
#include "mounts/mount_relations.h"
#include "store/pod_release.h"
#include "store/target_claims.h"

namespace csi_shim {
namespace {

// The driver should have removed it. Whatever is not empty stays.
Result<void> RemoveMountPoint(Job& job, const AbsolutePath& path) {
  Disk& disk = job.parts().root.disk();
  if (CSI_TRY(HasContent(job.parts(), path))) {
    job.Note(fmt::format("kept the files in {}", path));
    return {};
  }
  const bool is_file = CSI_TRY(disk.KindOf(path)) == FileKind::kEmptyFile;
  const auto removed = is_file ? disk.Unlink(path) : disk.RemoveEmptyDirectory(path);
  if (!removed) job.Note(removed.error().message);
  return {};
}

// What is wrong with a mount that does not show the staging mount. Empty if nothing that we know
// of.
Result<std::string> FindWrongSource(const Job& job, const MountEntry& mount) {
  const MounterParts& parts = job.parts();
  const VolumeState& state = job.state();
  const bool has_staged_a_mount = state.stage == Phase::kDone && state.ConfirmedMount() != nullptr;
  if (ShowsBareStaging(mount, state.staging_path) &&
      (has_staged_a_mount || !CSI_TRY(HasContent(parts, state.staging_path)))) {
    return std::string("the bare staging directory, so writes would land on the host's own disk");
  }
  if (!has_staged_a_mount) return std::string();
  const auto table = CSI_TRY(parts.mounts.Around(mount));
  const bool is_anothers = std::ranges::any_of(*table, [&](const MountEntry& other) {
    const auto key = parts.root.layout().KeyOfStagingPath(other.mount_point);
    return key && key != state.key && ShowsPartOf(mount, other);
  });
  return std::string(is_anothers ? "what is staged for another volume" : "");
}

// Why the kernel belies the driver's OK, if it does.
Result<std::optional<Error>> FindFalsePublish(const Job& job, const TargetRecord& target,
                                              const Occupant& occupant, bool shows_staging) {
  if (!occupant) {
    return std::optional(
        Failed("the driver answered OK, but nothing is mounted at {}", target.path)
            .WithHint("the driver and csi-shim must see the root and the target at the same paths, "
                      "with shared mount propagation; if this driver never mounts, do not verify",
                      {.option = "verify"}));
  }
  std::string wrong;
  if (occupant.mount && !shows_staging) wrong = CSI_TRY(FindWrongSource(job, *occupant.mount));
  if (const auto& staged = job.state().staging_identity;
      shows_staging && staged && staged->filesystem != occupant.mount.value().device &&
      CSI_TRY(StateOfStaging(job.parts(), job.state())) == MountState::kForeign) {
    wrong = "a stranger's mount that covers the staging path";
  }
  // With no disk to note, we would never learn that another has taken the device's number.
  if (occupant.raw && occupant.raw->device.sequence == 0 &&
      !job.parts().host.FaultOf(occupant.raw->device.number).empty()) {
    wrong = "a device with no disk";
  }
  if (!wrong.empty()) {
    return std::optional(Failed("the driver answered OK, but {} shows {}", target.path, wrong)
                             .WithHint("see the driver's log"));
  }
  if (target.options.read_only && !occupant.IsReadOnly()) {
    return std::optional(
        Failed("the driver was asked for read-only, and made {} writable", target.path)
            .WithHint(
                "if it does so on purpose, and leaves read-only to a container, do not verify",
                {.option = "verify"}));
  }
  return std::optional<Error>();
}

// Checks the driver's OK against the kernel, and notes what is there. Gives why it is rejected.
Result<std::optional<Error>> VerifyPublish(Job& job, const TargetRecord& target) {
  const MounterParts& parts = job.parts();
  const VolumeState& state = job.state();
  const AbsolutePath& path = target.path;
  const Occupant occupant = CSI_TRY(OccupantOf(parts.kernel(), path));
  const bool shows_staging =
      occupant.mount && CSI_TRY(ShowsStaging(parts.kernel(), *occupant.mount, state.staging_path));
  if (target.options.verify) {
    if (auto wrong = CSI_TRY(FindFalsePublish(job, target, occupant, shows_staging))) {
      // Whatever is there, the driver has just put it there.
      if (occupant) job.records().NoteIdentity(path, std::nullopt);
      // So that the next attempt stages again.
      if (occupant.mount && ShowsBareStaging(*occupant.mount, state.staging_path) &&
          state.stage == Phase::kDone) {
        std::ignore = job.records().SetStagePhase(Phase::kUncertain);
      }
      return wrong;
    }
  }
  if (state.IdentityAt(path) != nullptr &&
      CSI_TRY(StateOfTarget(parts, state, path, state.FindUser(path))) == MountState::kForeign) {
    return Retry("the driver answered OK, but the mount at {} is not the volume's", path);
  }
  if (!shows_staging || occupant.raw) {
    if (const auto record = CSI_TRY(RecordWithDeviceAt(job, path, occupant))) {
      CSI_TRY(job.records().SaveRecord(*record));
    }
  }
  CSI_TRY(NoteMount(job, path, occupant, shows_staging));
  NoteSurprises(job, path, occupant);
  return std::optional<Error>();
}

// Taking the seal off lets a write through, so no other failure is a reason to.
bool HasMetSeal(const Job& job, const AbsolutePath& path, const Result<void>& answer) {
  return !answer && job.state().FindUser(path)->IsSealed() &&
         answer.error().message.find("peration not permitted") != std::string::npos;
}

// A driver may change the mount point before it mounts over it, and that alone needs the seal off.
Result<void> PublishOverSeal(Job& job, const AbsolutePath& path,
                             const std::function<Result<void>()>& publish) {
  Result<void> published = publish();
  return HasMetSeal(job, path, published) && UnsealIfAsked(job, path) ? publish() : published;
}

// The seal stays through a repair. If the driver fails over it, it finds no mount point next time.
Result<void> UnpublishOverSeal(Job& job, const AbsolutePath& path,
                               const std::function<Result<void>()>& unpublish) {
  Result<void> unpublished = unpublish();
  if (!HasMetSeal(job, path, unpublished) || !CSI_TRY(job.parts().mounts.AtOrUnder(path)).empty()) {
    return unpublished;
  }
  CSI_TRY(UnsealIfAsked(job, path));
  CSI_TRY(RemoveMountPoint(job, path));
  return unpublish();
}

// For a driver that cannot apply a group itself.
Result<void> ApplyGroup(Job& job, const AbsolutePath& path, const VolumeRequest& request) {
  const auto group = job.driver().settings().options.fs_group;
  if (!group || request.mount_group || request.block || request.read_only) return {};
  const auto mount = CSI_TRY(job.parts().mounts.Find(path));
  if (mount && mount->read_only) return {};
  std::string refusals = CSI_TRY(job.parts().host.GiveToGroup(path, *group, job.call()));
  if (!refusals.empty()) job.Note(std::move(refusals));
  return {};
}

Error AfterFailedPublish(Job& job, const Error& error, bool is_first, bool was_missing) {
  const AbsolutePath& path = job.goal().target;
  const auto occupant = OccupantOf(job.parts().kernel(), path);
  const auto below = job.parts().mounts.AtOrUnder(path);
  const bool is_mounted = !occupant || *occupant || !below || !below->empty();
  const Aftermath aftermath = AfterFailedCall(error, is_first, is_mounted);
  std::ignore = job.records().SetTargetPhase(path, aftermath.phase);
  std::ignore = NoteUnconfirmedDevice(job, path);
  // No OK of the driver's covers this rmdir, and a directory that was there is the user's.
  if (aftermath.phase == Phase::kUnsent && was_missing &&
      CheckUnmountedEverywhere(job.parts().mounts, job.parts().root.disk(), path)) {
    std::ignore = RemoveMountPoint(job, path);
  }
  return aftermath.is_final ? error : LeftUncertain(job, error);
}

}  // namespace

Result<void> TakePublish(Job& job) {
  const VolumeState& state = job.state();
  const AbsolutePath& path = job.goal().target;
  CSI_CHECK(state.staging.record && state.FindUser(path) != nullptr);
  const TargetRecord target = state.FindUser(path)->record.value();
  const Phase before = state.FindUser(path)->phase;
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  const VolumeRequest request = CSI_TRY(job.driver().BuildPublishRequest(target));
  VolumePaths paths = {.path = path};
  if (driver->traits().stages) paths.staging = job.driver().PathForDriver(state.staging_path);

  CSI_TRY(MakeParents(job.parts().root.disk(), path));
  const bool was_missing = CSI_TRY(job.parts().root.disk().KindOf(path)) == FileKind::kMissing;
  if (MayHaveActed(before)) job.records().NoteRepublish(path);
  if (before != Phase::kUnsent) SealStagingForRepair(job);
  CSI_TRY(job.records().SetTargetPhase(path, Phase::kUncertain));
  const auto publish = [&] {
    return job.driver().Send(
        "publish", [&](const Call& call) { return driver->Publish(request, paths, call); });
  };
  const auto published =
      ExpectingNewMount(job, path, [&] { return PublishOverSeal(job, path, publish); });
  if (published || before != Phase::kUnsent) SealIfAsked(job, path);
  if (!published) {
    return AfterFailedPublish(job, WithLikelyCause(job, path.Parent(), published.error()),
                              before == Phase::kUnsent, was_missing);
  }
  const auto rejection = VerifyPublish(job, target);
  if (!rejection) return LeftUncertain(job, rejection.error());
  if (*rejection) {
    job.RejectPublish();
    return WithLikelyCause(job, path.Parent(), **rejection);
  }
  Result<void> confirmed = ApplyGroup(job, path, request);
  if (confirmed) confirmed = job.records().SetTargetPhase(path, Phase::kDone);
  return confirmed ? confirmed : LeftUncertain(job, confirmed.error());
}

Result<void> TakeUnpublish(Job& job, const AbsolutePath& path) {
  const MounterParts& parts = job.parts();
  const Target& target = *job.state().FindTarget(path);
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  const auto unpublish = [&] {
    return job.driver().Send("unpublish", [&](const Call& call) {
      return driver->Unpublish(job.driver().volume(), job.driver().PathForDriver(path), call);
    });
  };
  if (target.released) {
    // The path is no longer ours, so its lock must keep another volume from taking it meanwhile.
    const auto lock = CSI_TRY(LockTargetPath(parts.root, path, job.call()));
    return CSI_TRY(IsVacant(parts.root, path)) ? PeelMounts(job, path, unpublish) : Result<void>();
  }
  if (target.phase != Phase::kDone || !target.identity) CSI_TRY(NoteUnconfirmedDevice(job, path));
  CSI_TRY(job.records().SetTargetPhase(path, Phase::kUncertain));
  if (target.pod) {
    CSI_TRY(UnmountPodBinds(parts.mounts, *target.pod, job.call()));
    CSI_TRY(CheckUnmountedEverywhere(parts.mounts, parts.root.disk(), target.pod->binds));
    CSI_TRY(RemovePodBindMountPoints(parts.root.disk(), *target.pod));
  }
  const bool is_repair = job.goal().IsForward();
  // If this fails, so does the driver's rmdir or the release.
  if (!is_repair) std::ignore = UnsealIfAsked(job, path);
  const auto peeled = PeelMounts(
      job, path, [&] { return is_repair ? UnpublishOverSeal(job, path, unpublish) : unpublish(); });
  if (is_repair || !peeled) SealIfAsked(job, path);
  CSI_TRY(peeled);
  if (CSI_TRY(parts.host.DeviceAt(path))) {
    return Retry("the driver answered OK, but the device is still at {}", path)
        .WithHint("the volume stays in use; remove that file, then repeat this");
  }
  return job.records().SetTargetPhase(path, Phase::kUndone);
}

Result<void> ReleaseTarget(Job& job, const AbsolutePath& path) {
  // If the driver never heard of it, whatever is at the path is not its doing, nor ours.
  if (job.state().FindUser(path)->phase != Phase::kUnsent) {
    CSI_TRY(UnsealIfAsked(job, path));
    CSI_TRY(RemoveMountPoint(job, path));
  }
  return job.records().ReleaseTarget(path);
}

}  // namespace csi_shim
