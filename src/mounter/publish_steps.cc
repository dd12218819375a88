#include <algorithm>
#include <tuple>

#include "base/check.h"
#include "base/text.h"
#include "kernel_view/holders.h"
#include "kernel_view/mount_relations.h"
#include "mounter/confirmation.h"
#include "mounter/likely_causes.h"
#include "mounter/observe.h"
#include "mounter/pod_binds.h"
#include "mounter/sealing.h"
#include "mounter/steps.h"
#include "mounter/volume_call.h"
#include "os/atomic_file.h"
#include "store/desired_mounts.h"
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
  const bool has_staged_a_mount =
      state.stage.phase == Phase::kDone && state.ConfirmedMount() != nullptr;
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
Result<std::optional<Error>> FindFalsePublish(const Job& job, const TargetBody& target,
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
  if (const auto& staged = job.state().stage.identity;
      shows_staging && staged && staged->filesystem != occupant.mount.value().device &&
      CSI_TRY(StateOfStaging(job.parts(), job.state())) == MountState::kForeign) {
    wrong = "a stranger's mount that covers the staging path";
  }
  if (occupant.raw && occupant.raw->has_no_disk) wrong = "a device with no disk";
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

// The disk that had the device's number before the call, if another has it now.
std::optional<BlockDevice> DisplacedDisk(const Target& target, const BlockDevice& now,
                                         std::vector<BlockDevice> before) {
  if (target.identity && target.identity->device)
    before.insert(before.begin(), *target.identity->device);
  const auto earlier = std::ranges::find(before, now.number, &BlockDevice::number);
  return earlier == before.end() || *earlier == now ? std::nullopt : std::optional(*earlier);
}

// Promise 10: the driver may have meant the displaced disk. Noting that one makes this a volume
// that has lost its disk, and keeps the new one, which may be another volume's, out of its records.
Result<void> RejectChangedDisk(Job& job, const Target& target, Occupant occupant,
                               const BlockDevice& displaced) {
  const AbsolutePath& path = target.body.value().path;
  occupant.raw.value().device = displaced;
  std::vector<Footprint> footprints = CSI_TRY(FootprintsWith(job, path));
  for (Footprint& footprint : footprints) {
    if (footprint.device.number == displaced.number) footprint.device = displaced;
  }
  CSI_TRY(job.records().Update(job.state().stage,
                               [&](Progress& progress) { progress.footprints = footprints; }));
  NoteIdentity(job, target, CSI_TRY(IdentityToNote(job, path, occupant, /*shows_staging=*/false)));
  job.seen().is_rejected = job.seen().is_final = job.seen().has_changed_disks = true;
  return Failed("the device at {} passed to another disk while the driver published it", path)
      .WithHint("find out who detaches the volume's disk");
}

// Checks the driver's OK against the kernel, and notes what is there.
Result<void> VerifyPublish(Job& job, const Target& target,
                           const std::vector<BlockDevice>& disks_before) {
  const MounterParts& parts = job.parts();
  const VolumeState& state = job.state();
  const TargetBody& body = target.body.value();
  const AbsolutePath& path = body.path;
  const Occupant occupant = CSI_TRY(OccupantOf(parts.kernel(), path));
  const bool shows_staging =
      occupant.mount && CSI_TRY(ShowsStaging(parts.kernel(), *occupant.mount, state.staging_path));
  if (const auto wrong = body.options.verify
                             ? CSI_TRY(FindFalsePublish(job, body, occupant, shows_staging))
                             : std::nullopt) {
    job.seen().is_rejected = job.seen().is_final = true;
    job.seen().is_bare_and_sealed = IsBareAndSealed(job, path);
    // Forget the old identity. Otherwise the unpublish that undoes this would be refused as a
    // stranger's mount.
    if (occupant) NoteIdentity(job, target, std::nullopt);
    // The driver has bound a staging path with nothing on it, which disproves its stage.
    if (occupant.mount && ShowsBareStaging(*occupant.mount, state.staging_path) &&
        state.stage.phase == Phase::kDone) {
      std::ignore = job.records().SetPhase(state.stage, Phase::kUncertain);
    }
    return *wrong;
  }
  if (target.identity &&
      CSI_TRY(StateOfTarget(parts, state, path, &target)) == MountState::kForeign) {
    return Retry("the driver answered OK, but the mount at {} is not the volume's", path);
  }
  if (const auto displaced =
          occupant.raw ? DisplacedDisk(target, occupant.raw->device, disks_before) : std::nullopt) {
    return RejectChangedDisk(job, target, occupant, *displaced);
  }
  if (!shows_staging || occupant.raw) {
    const auto footprints = CSI_TRY(FootprintsWith(job, path));
    CSI_TRY(job.records().Update(state.stage,
                                 [&](Progress& progress) { progress.footprints = footprints; }));
    if (occupant.raw) ForgetVanishedDevices(job);
  }
  NoteIdentity(job, target, CSI_TRY(IdentityToNote(job, path, occupant, shows_staging)));
  NoteSurprises(job, path, occupant);
  return {};
}

// Learns whether the driver needs the seal off. What an unsealed call has left beneath its mount is
// the driver's, and blocks no later publish.
Result<void> NoteMountPoint(Job& job, const Target& target, bool was_sealed, bool was_lifted) {
  const AbsolutePath& path = target.body.value().path;
  if (!CSI_TRY(job.parts().mounts.Find(path))) return {};
  const auto files =
      was_sealed ? std::vector<std::string>() : job.parts().root.disk().ListBeneath(path);
  return job.records().Update(target, [&](Progress& progress) {
    if (was_lifted || (was_sealed && !progress.publishes_unsealed))
      progress.publishes_unsealed = was_lifted;
    if (files && !files->empty()) progress.drivers_files = *files;
  });
}

Result<void> PreparePublish(Job& job, const Target& target, SealUse seal) {
  const AbsolutePath& path = target.body.value().path;
  // Only a seal, this target's or a neighbour's, needs them to outlast a power cut.
  StateRoot& root = job.parts().root;
  CSI_TRY(MakeDirectories(root.disk(), path.Parent(), 0755,
                          /*syncs=*/!path.IsAtOrUnder(root.layout().Pods())));
  if (seal == SealUse::kDropPlaceholder) CSI_TRY(RemovePlaceholder(job, path));
  if (seal == SealUse::kLift) {
    CSI_TRY(RemoveSeal(job, path));
    if (job.attempt().at_start.was_published) std::ignore = RemoveMountPoint(job, path);
  }
  if (target.phase != Phase::kUnsent) SealStagingForRepair(job);
  if (!MayHaveActed(target.phase) || target.repeated_publishes >= kMostRepeatedPublishes) return {};
  std::ignore =
      job.records().Update(target, [](Progress& progress) { ++progress.repeated_publishes; });
  return {};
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

// A kubelet's own binds of the target come off before the driver's mount.
Result<void> RemovePodBinds(Job& job, const PodUse& use) {
  const MounterParts& parts = job.parts();
  CSI_TRY(UnmountPodBinds(parts.mounts, use, job.call()));
  CSI_TRY(CheckUnmountedEverywhere(parts.mounts, parts.root.disk(), use.binds));
  return RemovePodBindMountPoints(parts.root.disk(), use);
}

}  // namespace

Result<void> TakePublish(Job& job, const Decision& decision) {
  const VolumeState& state = job.state();
  const AbsolutePath& path = decision.path;
  Disk& disk = job.parts().root.disk();
  CSI_CHECK(state.vol_data.body && state.FindUser(path) != nullptr);
  const Target& target = *state.FindUser(path);
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  const VolumeRequest request = CSI_TRY(job.driver().BuildPublishRequest(target.body.value()));
  VolumePaths paths = {.path = path};
  if (driver->traits().stages) paths.staging = job.driver().PathForDriver(state.staging_path);

  // The mount point as the call finds it.
  bool was_missing = false;
  bool was_sealed = false;
  std::vector<BlockDevice> disks_before;
  VolumeCall publish = {Step::kPublish, target, path};
  publish.prepare = [&]() -> Result<void> {
    if (request.block) disks_before = CSI_TRY(job.parts().host.ListDisks());
    CSI_TRY(PreparePublish(job, target, decision.seal));
    was_missing = CSI_TRY(disk.KindOf(path)) == FileKind::kMissing;
    was_sealed = !was_missing && CSI_TRY(disk.SealAt(path)).is_immutable;
    return {};
  };
  publish.send = [&](const Call& call) { return driver->Publish(request, paths, call); };
  publish.confirm = [&]() -> Result<bool> {
    CSI_TRY(NoteMountPoint(job, target, was_sealed, decision.seal == SealUse::kLift));
    CSI_TRY(VerifyPublish(job, target, disks_before));
    if (!was_sealed) CSI_TRY(SealIfAsked(job, path));
    CSI_TRY(ApplyGroup(job, path, request));
    return true;
  };
  publish.explain = [&](const Error& error) {
    return WithLikelyCause(job, request, path.Parent(), error);
  };
  Result<void> published = TakeCall(job, publish);
  if (published || was_sealed) return published;
  // No OK of the driver's covers this rmdir, and a directory that was there is the user's.
  if (target.phase == Phase::kUnsent && was_missing &&
      CheckUnmountedEverywhere(job.parts().mounts, disk, path)) {
    std::ignore = RemoveMountPoint(job, path);
  }
  std::ignore = SealIfAsked(job, path);
  return published;
}

Result<void> TakeUnpublish(Job& job, const Decision& decision) {
  const MounterParts& parts = job.parts();
  const AbsolutePath& path = decision.path;
  const Target& target = *job.state().FindTarget(path);
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  VolumeCall unpublish = {Step::kUnpublish, target, path};
  unpublish.send = [&](const Call& call) {
    return driver->Unpublish(job.driver().volume(), job.driver().PathForDriver(path), call);
  };
  if (target.released) {
    // The path is no longer ours, so its lock must keep another volume from taking it meanwhile.
    const auto lock = CSI_TRY(LockTargetPath(parts.root, path, job.call()));
    return CSI_TRY(IsVacant(parts.root, path)) ? TakeCall(job, unpublish) : Result<void>();
  }

  CSI_TRY(NoteFootprints(job, path));
  // The seal stays through a repair.
  const bool is_repair = job.goal().IsForward();
  unpublish.prepare = [&]() -> Result<void> {
    if (target.pod) CSI_TRY(RemovePodBinds(job, *target.pod));
    if (decision.seal == SealUse::kLift) {
      CSI_TRY(UnsealIfAsked(job, path));
      return RemoveMountPoint(job, path);
    }
    // If this fails, so does the driver's rmdir or the release.
    if (!is_repair) std::ignore = UnsealIfAsked(job, path);
    return {};
  };
  unpublish.confirm = [&]() -> Result<bool> {
    if (!CSI_TRY(parts.host.DeviceAt(path))) return true;
    return Retry("the driver answered OK, but the device is still at {}", path)
        .WithHint("the volume stays in use; remove that file, then repeat this");
  };
  Result<void> unpublished = TakeCall(job, unpublish);
  if (is_repair || !unpublished) std::ignore = SealIfAsked(job, path);
  return unpublished;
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
