#include "mounter/sealing.h"

#include <algorithm>
#include <tuple>

#include "kernel_view/holders.h"
#include "kernel_view/identity.h"
#include "store/desired_mounts.h"
#include "store/kubelet_layout.h"
#include "store/target_links.h"

namespace csi_shim {
namespace {

Result<void> SealTarget(Job& job, MountPoint mount_point) {
  Disk& disk = job.parts().root.disk();
  const AbsolutePath& path = mount_point.path;
  mount_point.is_file =
      job.request().options.block.value_or(job.driver().settings().options.block == true);
  // A desired mount is sealed before it is known to be raw.
  if (mount_point.is_file && CSI_TRY(disk.KindOf(path)) == FileKind::kDirectory &&
      CSI_TRY(disk.SealAt(path)).is_placeholder) {
    CSI_TRY(RemoveSeal(job, path));
  }
  const Result<void> sealed = disk.Seal(mount_point);
  if (sealed) return {};
  return sealed.error()
      .As(ErrorCode::kRefused)
      .WithHint("unsealed, it would let writes reach the host's disk while its mount is missing",
                {.option = "seal"});
}

// Whoever bound a target while its mount was lost has the bare mount point, and falls back to it.
// A deleted directory takes no writes, but a deleted file takes them and loses them.
Result<void> CheckFileIsNotBound(const MounterParts& parts, const AbsolutePath& path) {
  if (CSI_TRY(parts.root.disk().KindOf(path)) == FileKind::kMissing) return {};
  const Place file = CSI_TRY(parts.mounts.All())->PlaceAt(path);
  const HolderNames holders = CSI_TRY(FindMounts(parts.mounts, [&](const MountEntry& mount) {
    return Place(mount.device, mount.root) == file;
  }));
  if (holders.empty()) return {};
  return Refused("the file under {} stays sealed, since writes to it would be lost: {}", path,
                 ListHolders(holders))
      .WithHint("repeat this once the holder has let go");
}

}  // namespace

bool WantsSeal(const Layout& layout, const MountRequest& request) {
  return request.target_options.seal != false && !IsKubeletsToClean(layout, request.target);
}

void SealDesired(StateRoot& root, const std::vector<DesiredMount>& mounts) {
  std::vector<MountPoint> mount_points;
  for (const DesiredMount& mount : mounts) {
    const MountRequest& request = mount.request;
    if (!WantsSeal(root.layout(), request) || !request.target_options.verify) continue;
    const auto user = VolumeUsingPath(root, request.target);
    if (user && !*user && CheckNotNested(root, request.target) &&
        root.disk().CheckReachable(request.target)) {
      mount_points.push_back({request.target, request.options.block == true});
    }
  }
  // Its job tries again, and reports the failure.
  std::ignore = root.disk().SealAll(mount_points);
}

Result<void> TakeSeal(Job& job) {
  const AbsolutePath& path = job.goal().target;
  const bool seals = job.goal().seal;
  const Target* target = job.state().FindUser(path);
  if (target == nullptr) return SealTarget(job, {path});
  const Phase phase = target->phase;
  // Nobody looks under a confirmed mount, so one whose seal is half changed must not be confirmed.
  const bool is_confirmed = seals != target->IsSealed() && phase == Phase::kDone;
  if (is_confirmed) CSI_TRY(job.records().SetPhase(*target, Phase::kUncertain));
  const auto change = [&]() -> Result<void> {
    if (!seals) CSI_TRY(UnsealIfAsked(job, path));
    TargetBody body = target->body.value();
    body.options.seal = seals;
    CSI_TRY(job.records().SaveTarget(body));
    // A seal must not outlast the record from which it is taken off.
    if (phase != Phase::kUnsent || !job.goal().is_declared) CSI_TRY(job.records().Sync());
    return SealIfAsked(job, path);
  };
  Result<void> changed = change();
  if (is_confirmed) CSI_TRY(job.records().SetPhase(*target, phase));
  return changed;
}

Result<void> SealIfAsked(Job& job, const AbsolutePath& path) {
  const Target* target = job.state().FindUser(path);
  if (target == nullptr || !target->IsSealed()) return {};
  if (!target->body.value().options.verify && !target->identity) return {};
  return SealTarget(job, {.path = path, .drivers_files = target->drivers_files});
}

Result<void> UnsealIfAsked(Job& job, const AbsolutePath& path) {
  const Target* target = job.state().FindUser(path);
  // A damaged record may have said so.
  if (target == nullptr || target->pod || (target->body && !target->IsSealed())) return {};
  if (job.driver().settings().options.block == true)
    CSI_TRY(CheckFileIsNotBound(job.parts(), path));
  return job.parts().root.disk().Unseal(path);
}

Result<void> RemoveSeal(Job& job, const AbsolutePath& path) {
  const MounterParts& parts = job.parts();
  Disk& disk = parts.root.disk();
  CSI_TRY(disk.CheckReachable(path));
  const bool is_placeholder = CSI_TRY(disk.SealAt(path)).is_placeholder;
  const bool is_file = CSI_TRY(disk.KindOf(path)) == FileKind::kEmptyFile;
  if (is_file) CSI_TRY(CheckFileIsNotBound(parts, path));
  // No OK of a driver's covers this rmdir.
  const bool removes = is_placeholder && CheckUnmountedEverywhere(parts.mounts, disk, path);
  CSI_TRY(disk.Unseal(path));
  if (removes) std::ignore = is_file ? disk.Unlink(path) : disk.RemoveEmptyDirectory(path);
  return {};
}

Result<void> RemovePlaceholder(Job& job, const AbsolutePath& path) {
  Disk& disk = job.parts().root.disk();
  if (!CSI_TRY(disk.SealAt(path)).is_placeholder) return {};
  if (CSI_TRY(disk.KindOf(path)) != FileKind::kDirectory) return RemoveSeal(job, path);
  CSI_TRY(disk.Unseal(path));
  return disk.RemoveEmptyDirectory(path);
}

Result<void> RemoveSealOfWithdrawn(Job& job) {
  StateRoot& root = job.parts().root;
  const AbsolutePath& path = job.goal().target;
  if (!job.goal().is_declared || !job.goal().seal || job.state().FindTarget(path) != nullptr) {
    return {};
  }
  const auto lock = CSI_TRY(LockTargetPath(root, path, job.call()));
  const auto successor = ReadDesiredAt(root, path);
  if (CSI_TRY(VolumeUsingPath(root, path)) || !CheckNotNested(root, path) ||
      (successor && WantsSeal(root.layout(), successor->request))) {
    return {};
  }
  return RemoveSeal(job, path);
}

void SealStagingForRepair(Job& job) {
  const VolumeState& state = job.state();
  const StagingMount* staged = state.stage.phase == Phase::kDone ? state.ConfirmedMount() : nullptr;
  if (staged != nullptr && staged->shape == StagingShape::kAt &&
      state.FindUser(job.goal().target)->IsSealed()) {
    std::ignore = job.parts().root.disk().Seal({state.staging_path});
  }
}

bool IsBareAndSealed(const Job& job, const AbsolutePath& path) {
  const MounterParts& parts = job.parts();
  const bool is_staging = path == job.state().staging_path;
  const auto mounts = parts.mounts.AtOrUnder(path);
  if (!mounts || !mounts->empty()) return false;
  const auto seal = parts.root.disk().SealAt(path);
  if (!seal || !(seal->is_immutable || seal->is_read_only)) return false;
  if (!is_staging) {
    const Target* target = job.state().FindUser(path);
    return target != nullptr && target->IsSealed() &&
           CheckUnmountedEverywhere(parts.mounts, parts.root.disk(), path);
  }
  return std::ranges::none_of(job.state().Users(), [&](const Target* user) {
    const auto target = user->Path();
    const auto layers = target ? parts.mounts.AtOrUnder(*target) : MountList();
    return !layers || std::ranges::any_of(*layers, [&](const MountEntry& layer) {
      return ShowsBareStaging(layer, path);
    });
  });
}

bool UnsealBareStaging(Job& job) {
  const AbsolutePath& staging = job.state().staging_path;
  return IsBareAndSealed(job, staging) && job.parts().root.disk().Unseal(staging);
}

}  // namespace csi_shim
