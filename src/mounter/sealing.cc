#include "mounter/sealing.h"

#include <algorithm>
#include <atomic>
#include <tuple>

#include "base/log.h"
#include "mounts/holders.h"
#include "mounts/identity.h"
#include "store/kubelet_layout.h"

namespace csi_shim {
namespace {

Result<void> MakeAndSeal(Job& job, const AbsolutePath& path) {
  Disk& disk = job.parts().root.disk();
  if (CSI_TRY(disk.KindOf(path)) == FileKind::kMissing) {
    // A driver that makes a device file or a link needs the name free.
    const MountIdentity* last = job.state().IdentityAt(path);
    const bool is_raw = job.driver().settings().options.block == true;
    if (is_raw && (last == nullptr || last->root.IsRoot())) return {};
    CSI_TRY(MakeParents(disk, path));
    CSI_TRY(is_raw ? disk.Write(path, "", 0600) : disk.MakeDirectory(path, 0750));
  }
  return disk.SetSealed(path, true);
}

// Whoever bound a target while its mount was lost has the bare mount point, and falls back to it.
// A deleted directory takes no writes, but a deleted file takes them and loses them.
Result<void> CheckFileIsNotBound(const MounterParts& parts, const AbsolutePath& path) {
  if (CSI_TRY(parts.root.disk().KindOf(path)) == FileKind::kMissing) return {};
  const Place file = MountIndex(CSI_TRY(parts.mounts.All())).PlaceAt(path);
  const HolderNames holders = CSI_TRY(FindMounts(parts.mounts, [&](const MountEntry& mount) {
    return Place(mount.device, mount.root) == file;
  }));
  if (holders.empty()) return {};
  return Refused("the file under {} stays sealed, since writes to it would be lost: {}", path,
                 ListHolders(holders))
      .WithHint("repeat this once the holder has let go");
}

}  // namespace

std::string_view ReasonNotToSeal(const Layout& layout, const MountRequest& request) {
  if (!request.target_options.verify) return "its driver may write to it without a mount";
  return IsKubeletsToClean(layout, request.target) ? "a kubelet may have to remove it" : "";
}

Result<void> TakeSeal(Job& job) {
  const AbsolutePath& path = job.goal().target;
  const Target& target = *job.state().FindUser(path);
  const Phase phase = target.phase;
  const bool seals = job.goal().seal.value_or(target.IsSealed());
  const bool changes = seals != target.IsSealed();
  // Nobody looks under a confirmed mount, so one whose seal is half changed must not be confirmed.
  const bool is_confirmed = changes && phase == Phase::kDone;
  if (is_confirmed) CSI_TRY(job.records().SetTargetPhase(path, Phase::kUncertain));
  Result<void> saved = seals ? Result<void>() : UnsealIfAsked(job, path);
  if (saved && changes) saved = job.records().SaveSeal(path, seals);
  if (phase != Phase::kUnsent) SealIfAsked(job, path);
  if (is_confirmed) CSI_TRY(job.records().SetTargetPhase(path, phase));
  return saved;
}

void SealIfAsked(Job& job, const AbsolutePath& path) {
  const Target* target = job.state().FindUser(path);
  if (target == nullptr || !target->IsSealed()) return;
  const Result<void> sealed = MakeAndSeal(job, path);
  if (sealed) return;
  const std::string warning =
      sealed.error().message + "; writes there reach the host's disk while the mount is missing";
  // All of a daemon's targets are likely to be on the same filesystem.
  static std::atomic<int> last_reason = 0;
  if (!job.goal().is_declared) {
    job.Note(warning);
  } else if (last_reason.exchange(sealed.error().os_error) != sealed.error().os_error) {
    Log(LogLevel::kWarning, "{}", warning);
  }
}

Result<void> UnsealIfAsked(Job& job, const AbsolutePath& path) {
  const Target* target = job.state().FindUser(path);
  // A damaged record may have said so.
  if (target == nullptr || target->pod || (target->record && !target->IsSealed())) return {};
  if (job.driver().settings().options.block == true)
    CSI_TRY(CheckFileIsNotBound(job.parts(), path));
  return job.parts().root.disk().SetSealed(path, false);
}

void SealStagingForRepair(Job& job) {
  const VolumeState& state = job.state();
  const StagingMount* staged = state.stage == Phase::kDone ? state.ConfirmedMount() : nullptr;
  if (staged != nullptr && staged->shape == StagingShape::kAt &&
      state.FindUser(job.goal().target)->IsSealed()) {
    std::ignore = job.parts().root.disk().SetSealed(state.staging_path, true);
  }
}

bool UnsealBareStaging(Job& job) {
  const AbsolutePath& staging = job.state().staging_path;
  Disk& disk = job.parts().root.disk();
  const auto mounts = job.parts().mounts.AtOrUnder(staging);
  const auto shows_it = [&](const Target* user) {
    const auto path = user->Path();
    const auto layers = path ? job.parts().mounts.AtOrUnder(*path) : MountList();
    return !layers || std::ranges::any_of(*layers, [&](const MountEntry& layer) {
      return ShowsBareStaging(layer, staging);
    });
  };
  return mounts && mounts->empty() && disk.IsSealed(staging) &&
         std::ranges::none_of(job.state().Users(), shows_it) && disk.SetSealed(staging, false);
}

Result<void> MakeParents(Disk& disk, const AbsolutePath& path) {
  const AbsolutePath parent = path.Parent();
  if (CSI_TRY(disk.KindOf(parent)) != FileKind::kMissing) return {};
  CSI_TRY(MakeParents(disk, parent));
  return disk.MakeDirectory(parent, 0755);
}

}  // namespace csi_shim
