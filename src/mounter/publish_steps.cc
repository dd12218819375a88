#include <tuple>

#include "base/check.h"
#include "mounter/holders.h"
#include "mounter/observe.h"
#include "mounter/steps.h"
#include "store/pod_release.h"
#include "store/target_claims.h"

namespace csi_shim {
namespace {

// They are not synced: a power cut that takes them takes the mount too.
Result<void> MakeParents(Disk& disk, const AbsolutePath& path) {
  const AbsolutePath parent = path.Parent();
  if (CSI_TRY(disk.KindOf(parent)) != FileKind::kMissing) return {};
  CSI_TRY(MakeParents(disk, parent));
  return disk.MakeDirectory(parent, 0755);
}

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

// Fails with kFailed if the kernel belies the driver's OK, and with kRetry if it cannot be asked.
Result<void> VerifyPublish(const Job& job, const TargetRecord& target) {
  if (!target.options.verify) return {};
  const auto mount = job.parts().mounts.Find(target.path);
  const auto device_is_read_only = job.parts().host.IsReadOnlyDevice(target.path);
  if (!mount) return mount.error().As(ErrorCode::kRetry);
  if (!device_is_read_only) return device_is_read_only.error().As(ErrorCode::kRetry);
  if (!*mount && !*device_is_read_only) {
    return Failed("the driver answered OK, but nothing is mounted at {}", target.path)
        .WithHint(
            "the driver and csi-shim must see the root and the target at the same paths, with "
            "shared mount propagation; if this driver never mounts, do not verify",
            {.option = "verify"});
  }
  // A read-only bind of a device file can still be written through.
  const bool is_read_only = *device_is_read_only ? **device_is_read_only : (*mount)->read_only;
  if (target.options.read_only && !is_read_only) {
    return Failed("the driver was asked for read-only, and made {} writable", target.path)
        .WithHint("use a driver that honours read-only, or leave it out", {.option = "readOnly"});
  }
  return {};
}

// For a driver that cannot apply a group itself.
Result<void> ApplyGroup(Job& job, const AbsolutePath& path, const VolumeRequest& request) {
  const auto group = job.driver().settings().options.fs_group;
  if (!group || request.mount_group || request.block || request.read_only) return {};
  const auto mount = CSI_TRY(job.parts().mounts.Find(path));
  if (mount && mount->read_only) return {};
  return job.parts().host.GiveToGroup(path, *group, job.call());
}

Error AfterFailedPublish(Job& job, const Error& error, bool is_first, bool was_missing) {
  const AbsolutePath& path = job.goal().target;
  const auto state = StateOfTarget(job.parts(), path, nullptr);
  const auto below = job.parts().mounts.AtOrUnder(path);
  const bool is_mounted = !state || IsMounted(*state) || !below || !below->empty();
  const Aftermath aftermath = AfterFailedCall(error, is_first, is_mounted);
  std::ignore = job.records().SetTargetPhase(path, aftermath.phase);
  // No OK of the driver's covers this rmdir, and a directory that was there is the user's.
  if (aftermath.phase == Phase::kUnsent && was_missing &&
      CheckUnmountedEverywhere(job.parts(), path)) {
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
  VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kPublish));
  request.read_only = target.options.read_only;
  for (const auto& [key, value] : target.options.context) request.context[key] = value;
  VolumePaths paths = {.path = path};
  if (driver->traits().stages) paths.staging = state.staging_path;

  CSI_TRY(MakeParents(job.parts().root.disk(), path));
  const bool was_missing = CSI_TRY(job.parts().root.disk().KindOf(path)) == FileKind::kMissing;
  if (MayHaveActed(before)) job.records().NoteRepublish(path);
  CSI_TRY(job.records().SetTargetPhase(path, Phase::kUncertain));
  const auto published = job.driver().Send(
      "publish", [&](const Call& call) { return driver->Publish(request, paths, call); });
  if (!published) {
    return AfterFailedPublish(job, published.error(), before == Phase::kUnsent, was_missing);
  }
  Result<void> confirmed = VerifyPublish(job, target);
  if (!confirmed && confirmed.error().code == ErrorCode::kFailed) {
    job.RejectPublish();
    return confirmed;
  }
  if (confirmed) confirmed = ApplyGroup(job, path, request);
  if (confirmed) confirmed = job.records().SetTargetPhase(path, Phase::kDone);
  return confirmed ? confirmed : LeftUncertain(job, confirmed.error());
}

Result<void> TakeUnpublish(Job& job, const AbsolutePath& path) {
  const MounterParts& parts = job.parts();
  const Target& target = *job.state().FindTarget(path);
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  const auto unpublish = [&] {
    return job.driver().Send("unpublish", [&](const Call& call) {
      return driver->Unpublish(job.driver().volume(), path, call);
    });
  };
  if (target.released) {
    // The path is no longer ours, so its lock must keep another volume from taking it meanwhile.
    const auto lock = CSI_TRY(LockTargetPath(parts.root, path, job.call()));
    return CSI_TRY(IsVacant(parts.root, path)) ? PeelMounts(job, path, unpublish) : Result<void>();
  }
  CSI_TRY(job.records().SetTargetPhase(path, Phase::kUncertain));
  if (target.pod) {
    CSI_TRY(UnmountPodBinds(parts.mounts, *target.pod, job.call()));
    CSI_TRY(CheckUnmountedEverywhere(parts, target.pod->binds));
    CSI_TRY(RemovePodBindMountPoints(parts.root.disk(), *target.pod));
  }
  CSI_TRY(PeelMounts(job, path, unpublish));
  if (CSI_TRY(parts.host.IsReadOnlyDevice(path))) {
    return Retry("the driver answered OK, but the device is still at {}", path)
        .WithHint("the volume stays in use; remove that file, then repeat this");
  }
  return job.records().SetTargetPhase(path, Phase::kUndone);
}

Result<void> ReleaseTarget(Job& job, const AbsolutePath& path) {
  // If the driver never heard of it, whatever is at the path is not its doing, nor ours.
  if (job.state().FindUser(path)->phase != Phase::kUnsent) CSI_TRY(RemoveMountPoint(job, path));
  return job.records().ReleaseTarget(path);
}

}  // namespace csi_shim
