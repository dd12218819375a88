#include "mounter/holders.h"
#include "mounter/kernel_checks.h"
#include "mounter/pod_binds.h"
#include "mounter/steps.h"
#include "store/target_claims.h"

namespace csi_shim {
namespace {

template <typename T>
Result<T> OrRetry(Result<T> result) {
  if (result) return result;
  return result.error().As(ErrorCode::kRetry);
}

Error ContentInTheWay(const AbsolutePath& target) {
  return Refused("{} is not mounted and has content, which a driver could hide or delete", target)
      .WithHint("move that content away first");
}

// Whether the files in an unmounted target are the user's, and so must be kept from the driver.
Result<bool> HoldsUserContent(const VolumeJob& job, const AbsolutePath& path) {
  const Target* target = job.state().FindTarget(path);
  if (target->record && !target->record->options.verify && target->phase != Phase::kUnsent) {
    return false;
  }
  return !CSI_TRY(TargetIsOccupied(job.parts(), path)) && CSI_TRY(HasContent(job.parts(), path));
}

// They are not synced: a power cut that takes them takes the mount too.
Result<void> MakeParents(Disk& disk, const AbsolutePath& path) {
  const AbsolutePath parent = path.Parent();
  if (CSI_TRY(disk.KindOf(parent)) != FileKind::kMissing) return {};
  CSI_TRY(MakeParents(disk, parent));
  return disk.MakeDirectory(parent, 0755);
}

// The driver should have removed it. Whatever is not empty stays.
Result<void> RemoveMountPointAndRelease(VolumeJob& job, const AbsolutePath& target) {
  Disk& disk = job.parts().root.disk();
  if (CSI_TRY(HasContent(job.parts(), target))) {
    job.outcome().notes.push_back(fmt::format("kept the files in {}", target));
  } else if (const auto removed = CSI_TRY(disk.KindOf(target)) == FileKind::kEmptyFile
                                      ? disk.Unlink(target)
                                      : disk.RemoveEmptyDirectory(target);
             !removed) {
    job.outcome().notes.push_back(removed.error().message);
  }
  return job.records().ReleaseTarget(target);
}

Result<void> CallUnpublish(VolumeJob& job, const AbsolutePath& target) {
  Driver* driver = CSI_TRY(job.FindDriver());
  CSI_TRY(job.records().SetTargetPhase(target, Phase::kUncertain));
  CSI_TRY(UndoPodBinds(job, target));
  CSI_TRY(
      PeelMounts(job, target, [&] { return driver->Unpublish(job.volume(), target, job.call()); }));
  if (!CSI_TRY(TargetIsOccupied(job.parts(), target))) return {};
  return Retry("the driver answered OK, but the device is still at {}", target)
      .WithHint("the volume stays in use; remove that file, then repeat this");
}

Result<void> CheckStillWritable(const VolumeJob& job, const TargetRecord& target) {
  const VolumeState& state = job.state();
  if (target.options.read_only || !state.record || !state.record->look ||
      state.record->look->read_only) {
    return {};
  }
  const auto staged = CSI_TRY(job.parts().mounts.Find(state.staging_path));
  if (!staged || !staged->read_only) return {};
  return Refused("its filesystem has gone read-only since it was staged, and needs a restage")
      .WithHint("unmount its targets, unstage it and mount it again; or ask for --read-only");
}

// kFailed if the kernel belies the driver's OK, and kRetry if it cannot be asked.
Result<void> CheckPublished(const VolumeJob& job, const TargetRecord& target) {
  if (!target.options.verify) return {};
  const auto mount = CSI_TRY(OrRetry(job.parts().mounts.Find(target.path)));
  const auto device_is_read_only = CSI_TRY(OrRetry(job.parts().host.IsReadOnlyDevice(target.path)));
  if (!mount && !device_is_read_only) {
    return Failed("the driver answered OK, but nothing is mounted at {}", target.path)
        .WithHint(
            "the driver and csi-shim must see the root and the target at the same paths, "
            "with shared mount propagation; if this driver never mounts, use --no-verify");
  }
  // A read-only bind of a device file can still be written through.
  const bool is_read_only = device_is_read_only ? *device_is_read_only : mount->read_only;
  if (target.options.read_only && !is_read_only) {
    return Failed("the driver was asked for read-only, and made {} writable", target.path)
        .WithHint("use a driver that honours read-only, or leave out --read-only");
  }
  return {};
}

// For a driver that cannot apply a group itself.
Result<void> ApplyGroup(VolumeJob& job, const TargetRecord& target, const VolumeRequest& request) {
  const auto group = job.settings().options.fs_group;
  if (!group || request.mount_group || request.block || request.read_only) return {};
  const auto mount = CSI_TRY(job.parts().mounts.Find(target.path));
  if (mount && mount->read_only) return {};
  return job.parts().host.GiveToGroup(target.path, *group, job.call());
}

Result<void> RunPublish(VolumeJob& job, const AbsolutePath& path) {
  const TargetRecord target = job.state().FindTarget(path)->record.value();
  const bool is_first = job.state().FindTarget(path)->phase == Phase::kUnsent;
  Driver* driver = CSI_TRY(job.FindDriver());
  VolumeRequest request = CSI_TRY(job.BuildRequest(SecretsUse::kPublish));
  request.read_only = target.options.read_only;
  for (const auto& [key, value] : target.options.context) request.context[key] = value;
  VolumePaths paths = {.path = path};
  if (driver->traits().stages) paths.staging = job.state().staging_path;

  // The steps before this one took time, so look again.
  if (CSI_TRY(HoldsUserContent(job, path))) return ContentInTheWay(path);
  CSI_TRY(CheckStillWritable(job, target));
  CSI_TRY(MakeParents(job.parts().root.disk(), path));
  const bool was_missing = CSI_TRY(job.parts().root.disk().KindOf(path)) == FileKind::kMissing;
  CSI_TRY(job.records().SetTargetPhase(path, Phase::kUncertain));

  if (const auto published = driver->Publish(request, paths, job.call()); !published) {
    const bool is_certain = is_first && published.error().code != ErrorCode::kRetry &&
                            !CSI_TRY(TargetIsOccupied(job.parts(), path)) &&
                            CSI_TRY(job.parts().mounts.AtOrUnder(path)).empty();
    if (!is_certain) return LeftUncertain(job, published.error(), UmountCommand(path));
    // No OK of the driver's covers this rmdir, and a directory that was there is the user's.
    const bool may_remove = was_missing && CheckUnmountedEverywhere(job.parts(), path);
    CSI_TRY(may_remove ? RemoveMountPointAndRelease(job, path) : job.records().ReleaseTarget(path));
    return job.Redact(published.error());
  }
  if (auto checked = CheckPublished(job, target); !checked) {
    if (checked.error().code == ErrorCode::kRetry) return checked;
    // The target was empty a moment ago, so any files in it now are the driver's.
    if (const auto undone = CallUnpublish(job, path); !undone) {
      return undone.error().While(checked.error().message + "; undoing that");
    }
    CSI_TRY(RemoveMountPointAndRelease(job, path));
    return checked;
  }
  if (const auto walked = ApplyGroup(job, target, request); !walked) {
    return LeftUncertain(job, walked.error(), UmountCommand(path));
  }
  const auto confirmed = job.records().SetTargetPhase(path, Phase::kDone);
  return confirmed ? confirmed : LeftUncertain(job, confirmed.error(), UmountCommand(path));
}

Result<void> CheckMayUnpublish(const VolumeJob& job, const AbsolutePath& path) {
  if (const Target* target = job.state().FindTarget(path); !target->record) {
    return Refused("its record is unreadable: {}", target->damage)
        .WithHint(target->pod ? "csi-shim doctor says how to mend it"
                              : "if the target is yours, add --force");
  }
  if (!CSI_TRY(HoldsUserContent(job, path))) return {};
  return ContentInTheWay(path).WithHint(
      "move that content away, or add --force to keep it and drop the record without a call");
}

}  // namespace

Result<void> PublishStep(VolumeJob& job, const AbsolutePath& target) {
  return job.Take(Step::kPublish, [&] { return RunPublish(job, target); });
}

Result<void> ClearTarget(VolumeJob& job, const AbsolutePath& target) {
  if (CSI_TRY(HoldsUserContent(job, target))) return ContentInTheWay(target);
  return CallUnpublish(job, target);
}

Result<void> UnpublishStep(VolumeJob& job, const AbsolutePath& target) {
  // The driver never heard of it, so whatever is at the path is not its doing, nor ours.
  if (job.state().FindTarget(target)->phase == Phase::kUnsent) {
    return job.operation().dry_run ? Result<void>() : job.records().ReleaseTarget(target);
  }
  if (!job.operation().force) CSI_TRY(CheckMayUnpublish(job, target));
  return job.Take(Step::kUnpublish, [&]() -> Result<void> {
    CSI_TRY(CallOrForce(
        job, [&] { return ClearTarget(job, target); },
        [&]() -> Result<void> {
          CSI_TRY(CheckPodBindsAreGone(job, target));
          return CheckUnmountedEverywhere(job.parts(), target);
        }));
    return RemoveMountPointAndRelease(job, target);
  });
}

}  // namespace csi_shim
