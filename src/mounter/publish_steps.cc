#include <algorithm>
#include <tuple>

#include "base/check.h"
#include "base/text.h"
#include "kernel_view/holders.h"
#include "kernel_view/mount_relations.h"
#include "mounter/confirmation.h"
#include "mounter/likely_causes.h"
#include "mounter/observe.h"
#include "mounter/sealing.h"
#include "mounter/steps.h"
#include "os/atomic_file.h"
#include "store/desired_mounts.h"
#include "store/pod_release.h"
#include "store/target_links.h"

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
      !CSI_TRY(job.parts().host.FaultOf(occupant.raw->device.number)).empty()) {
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
    const VolumeRecord record = CSI_TRY(RecordWithFootprints(job, path));
    if (record != state.own.record) CSI_TRY(job.records().SaveRecord(record));
    if (occupant.raw) ForgetVanishedDevices(job);
  }
  CSI_TRY(NoteMount(job, path, occupant, shows_staging));
  NoteSurprises(job, path, occupant);
  return std::optional<Error>();
}

// Taking the seal off lets a write through, so it stays on wherever it is known to be blameless.
Result<bool> MayHaveMetSeal(Job& job, const AbsolutePath& path, const Result<void>& answer) {
  const Target& target = *job.state().FindUser(path);
  if (!target.IsSealed() || (!answer && !SealMayExplain(answer.error()))) return false;
  if (CSI_TRY(OccupantOf(job.parts().kernel(), path))) return false;
  // The last attempt ended with no seal, so the same failure again is none of the seal's doing.
  const auto& errors = job.operation().suspicions.errors;
  if (const auto last = errors.find(path.str());
      !answer && last != errors.end() &&
      last->second.find(answer.error().message) != std::string::npos) {
    return false;
  }
  const SealState seal = CSI_TRY(job.parts().root.disk().SealAt(path));
  return (seal.is_immutable || seal.is_read_only) &&
         CheckUnmountedEverywhere(job.parts().mounts, job.parts().root.disk(), path);
}

// That a later call did nothing says nothing of an earlier one.
Result<void> Later(const Result<void>& earlier, const Result<void>& later) {
  const auto did_nothing = [](const Result<void>& answer) {
    return !answer && IsTurnedDown(answer.error().grpc_status);
  };
  return did_nothing(later) && !did_nothing(earlier) ? earlier : later;
}

// In the words of EPERM or EEXIST.
bool TellsOfSeal(const Error& error) {
  const std::string text = ToLower(error.message);
  return text.find("operation not permitted") != std::string::npos ||
         text.find("file exists") != std::string::npos;
}

struct Publication {
  Result<void> answer;
  bool has_met_seal = false;  // So the last call was made without.
  bool was_missing = false;   // The mount point, when the last call began.
};

// A driver may insist on making the mount point, change it, or take it for proof of a publish. So
// one that fails over the seal, or mounts nothing, three times, is called once more without.
Publication PublishOverSeal(Job& job, const AbsolutePath& path, bool is_repair,
                            bool may_have_writers, const std::function<Result<void>()>& publish) {
  const auto is_missing = [&] {
    const auto kind = job.parts().root.disk().KindOf(path);
    return kind && *kind == FileKind::kMissing;
  };
  Publication first = {.was_missing = is_missing()};
  first.answer = publish();
  const TargetRecord& record = job.state().FindUser(path)->record.value();
  const auto needs_it_off = record.drivers_files ? true : record.publishes_unsealed;
  // A declared target's record says so from the start, which counts once it has been mounted.
  if (needs_it_off == false && (is_repair || may_have_writers)) return first;
  // A passing failure must not be taken for the seal's.
  constexpr int kMoreSealedTries = 2;
  for (int tries = needs_it_off == true ? 0 : kMoreSealedTries;; --tries) {
    const auto has_met_seal = MayHaveMetSeal(job, path, first.answer);
    if (!has_met_seal || !*has_met_seal) return first;
    if (tries == 0) break;
    first.answer = Later(first.answer, publish());
  }
  // Storage that is down fails as steadily, and the workload would write to the host's disk
  // meanwhile.
  if (may_have_writers && !needs_it_off && !first.answer && !TellsOfSeal(first.answer.error())) {
    return {
        first.answer.error().WithHint("if the driver must make the mount point itself, stop the "
                                      "workload, unmount it and mount it again")};
  }
  if (!RemoveSeal(job, path)) return first;
  if (is_repair) std::ignore = RemoveMountPoint(job, path);
  Publication second = {.has_met_seal = true, .was_missing = is_missing()};
  second.answer = Later(first.answer, publish());
  return second;
}

// What an unsealed call has left beneath its mount is the driver's, and blocks no later publish.
Result<void> NoteMountPoint(Job& job, const AbsolutePath& path, bool was_sealed,
                            bool has_met_seal) {
  if (!CSI_TRY(job.parts().mounts.Find(path))) return {};
  const auto files =
      was_sealed ? std::vector<std::string>() : job.parts().root.disk().ListBeneath(path);
  return job.records().UpdateTarget(path, [&](TargetRecord& record) {
    if (has_met_seal || (was_sealed && !record.publishes_unsealed))
      record.publishes_unsealed = has_met_seal;
    if (files && !files->empty()) record.drivers_files = *files;
  });
}

// The seal stays through a repair. If the driver fails over it, it finds no mount point next time.
Result<void> UnpublishOverSeal(Job& job, const AbsolutePath& path,
                               const std::function<Result<void>()>& unpublish) {
  Result<void> unpublished = unpublish();
  if (unpublished || !CSI_TRY(MayHaveMetSeal(job, path, unpublished))) return unpublished;
  CSI_TRY(UnsealIfAsked(job, path));
  CSI_TRY(RemoveMountPoint(job, path));
  return unpublish();
}

// For a driver that cannot apply a group itself.
Result<void> ApplyGroup(Job& job, const AbsolutePath& path, const VolumeRequest& request) {
  const auto group = job.driver().settings().options.fs_group;
  if (!group || (request.mount_group && !request.block) || request.read_only) return {};
  const auto mount = CSI_TRY(job.parts().mounts.Find(path));
  if (request.block || (mount && mount->read_only)) {
    job.Note(fmt::format("the group {} was passed over, since {} is {}", *group, path,
                         request.block ? "a raw device" : "read-only"));
    return {};
  }
  std::string refusals = CSI_TRY(job.parts().host.GiveToGroup(path, *group, job.call()));
  if (!refusals.empty()) job.Note(std::move(refusals));
  return {};
}

Error AfterFailedPublish(Job& job, const Error& error, bool is_first) {
  const AbsolutePath& path = job.goal().target;
  const auto occupant = OccupantOf(job.parts().kernel(), path);
  const auto below = job.parts().mounts.AtOrUnder(path);
  const bool is_mounted = !occupant || *occupant || !below || !below->empty();
  const Aftermath aftermath = AfterFailedCall(error, is_first, is_mounted);
  std::ignore = job.records().SetTargetPhase(path, aftermath.phase);
  std::ignore = NoteFootprints(job, path);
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

  CSI_TRY(MakeDirectories(job.parts().root.disk(), path.Parent(), 0755));
  // A missing path takes no writes either, and a command then needs no second call for any driver.
  if (before == Phase::kUnsent && !job.goal().is_declared) CSI_TRY(RemovePlaceholder(job, path));
  if (MayHaveActed(before)) {
    std::ignore =
        job.records().UpdateTarget(path, [](TargetRecord& now) { now.republished = true; });
  }
  if (before != Phase::kUnsent) SealStagingForRepair(job);
  CSI_TRY(job.records().SetTargetPhase(path, Phase::kUncertain));
  const auto publish = [&] {
    return job.driver().Send(
        "publish", [&](const Call& call) { return driver->Publish(request, paths, call); });
  };
  const bool is_repair = state.IdentityAt(path) != nullptr;
  // An unanswered call forgets what was mounted, and with no stage the footprints still tell of it.
  const std::string& boot_id = job.parts().root.boot_id();
  const bool may_have_writers =
      is_repair ? state.IdentityAt(path)->boot_id == boot_id
                : MayHaveActed(before) && !paths.staging && !state.Footprints(boot_id).empty();
  const bool was_immutable = CSI_TRY(job.parts().root.disk().SealAt(path)).is_immutable;
  Publication publication;
  const auto published = ExpectingNewMount(job, path, [&] {
    publication = PublishOverSeal(job, path, is_repair, may_have_writers, publish);
    return publication.answer;
  });
  const bool is_untouched = was_immutable && !publication.has_met_seal;
  const auto confirm = [&]() -> Result<void> {
    if (!published) {
      return AfterFailedPublish(job,
                                WithLikelyCause(job, request, path.Parent(), published.error()),
                                before == Phase::kUnsent);
    }
    const auto noted = NoteMountPoint(job, path, is_untouched, publication.has_met_seal);
    if (!noted) return LeftUncertain(job, noted.error());
    const auto rejection = VerifyPublish(job, target);
    if (!rejection) return LeftUncertain(job, rejection.error());
    if (!*rejection) return {};
    job.RejectPublish();
    return WithLikelyCause(job, request, path.Parent(), **rejection);
  };
  Result<void> confirmed = confirm();
  // No OK of the driver's covers this rmdir, and a directory that was there is the user's.
  if (state.FindUser(path)->phase == Phase::kUnsent && publication.was_missing &&
      CheckUnmountedEverywhere(job.parts().mounts, job.parts().root.disk(), path)) {
    std::ignore = RemoveMountPoint(job, path);
  }
  const Result<void> sealed = is_untouched ? Result<void>() : SealIfAsked(job, path);
  CSI_TRY(confirmed);
  confirmed = sealed ? ApplyGroup(job, path, request) : sealed;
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
  CSI_TRY(NoteFootprints(job, path));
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
  if (is_repair || !peeled) std::ignore = SealIfAsked(job, path);
  CSI_TRY(peeled);
  if (CSI_TRY(parts.host.DeviceAt(path))) {
    return Retry("the driver answered OK, but the device is still at {}", path)
        .WithHint("the volume stays in use; remove that file, then repeat this");
  }
  return job.records().SetTargetPhase(path, Phase::kUndone);
}

Result<void> ReleaseTarget(Job& job, const AbsolutePath& path) {
  const Target& target = *job.state().FindUser(path);
  if (target.phase != Phase::kUnsent) {
    CSI_TRY(UnsealIfAsked(job, path));
    CSI_TRY(RemoveMountPoint(job, path));
  } else if (target.IsSealed()) {
    // The driver never heard of it, so nothing at the path but the seal is its doing, or ours.
    CSI_TRY(RemoveSeal(job, path));
  }
  CSI_TRY(job.records().ReleaseTarget(path));
  // The next mount at this path may have to wait for the rest of this teardown.
  if (job.goal().is_declared) {
    if (const auto next = ReadDesiredAt(job.parts().root, path))
      SealDesired(job.parts().root, {*next});
  }
  return {};
}

}  // namespace csi_shim
