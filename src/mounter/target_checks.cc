#include "mounter/target_checks.h"

#include <algorithm>

#include "base/text.h"
#include "mounter/kernel_checks.h"
#include "os/resolve_path.h"
#include "store/kubelet_tree.h"
#include "store/target_claims.h"
#include "store/wanted_mounts.h"
#include "volume/options.h"

namespace csi_shim {
namespace {

Result<void> CheckPathIsEmpty(const VolumeJob& job, const AbsolutePath& target) {
  const MounterParts& parts = job.parts();
  if (CSI_TRY(parts.mounts.Find(target))) {
    return Refused("something that we have no record of is mounted at {}", target)
        .WithHint("choose another path, or unmount that first");
  }
  if (CSI_TRY(HasContent(parts, target))) {
    return Refused("{} has content, which a mount would hide and a driver could delete", target)
        .WithHint("choose a new or empty directory");
  }
  AbsolutePath parent = target.Parent();
  while (CSI_TRY(parts.root.disk().KindOf(parent)) == FileKind::kMissing) parent = parent.Parent();
  if (CSI_TRY(parts.root.disk().KindOf(parent)) != FileKind::kDirectory) {
    return Usage("{} is not a directory", parent);
  }
  const FileKind kind = CSI_TRY(parts.root.disk().KindOf(target));
  const bool block = job.settings().options.block.value_or(false);
  if (block && kind == FileKind::kDirectory) {
    return Refused("{} is a directory, and a raw block volume appears as a file", target)
        .WithHint("name a path that does not exist yet");
  }
  if (!block && kind == FileKind::kEmptyFile) {
    return Refused("{} is a file, and a filesystem needs a directory", target)
        .WithHint("choose a new or empty directory");
  }
  return {};
}

Result<void> CheckSharingIsAllowed(const VolumeJob& job, const MountRequest& request) {
  const VolumeState& state = job.state();
  if (state.attachment.record && state.attachment.record->read_only &&
      !request.target_options.read_only) {
    return Refused("it is attached read-only").WithHint("ask for --read-only, or detach it first");
  }
  const auto mode = job.settings().options.access_mode;
  const auto users = state.Users();
  if (users.empty() ||
      (mode != AccessMode::kReadWriteOncePod && mode != AccessMode::kSingleNodeSingleWriter)) {
    return {};
  }
  return Refused("{} allows one user, and it is in use at {}", NameOf(*mode), users[0]->Describe());
}

}  // namespace

Result<AbsolutePath> ResolveTarget(const StateRoot& root, std::string_view text) {
  AbsolutePath as_typed = CSI_TRY(MakeAbsolute(text));
  // After a symlink ".." leads elsewhere than its spelling says.
  if (std::ranges::count(Split(text, '/'), "..") == 0) {
    if (const auto use = FindPodUse(root, as_typed)) return use->target;
    // Resolving a path inside one of our targets would enter that volume, which may hang.
    for (AbsolutePath path = as_typed; !path.IsRoot(); path = path.Parent()) {
      if (CSI_TRY(ReadLiveClaim(root, path))) return as_typed;
    }
  }
  return ResolvePath(text);
}

Result<void> CheckTargetPath(const Layout& layout, const AbsolutePath& target) {
  if (!IsUtf8(target.str())) return Usage("the target {} is not UTF-8", Quoted(target.str()));
  if (layout.OverlapsState(target)) {
    return Refused("{} lies inside our own state, or would hide it", target)
        .WithHint(fmt::format("choose a path apart from {}", layout.root()));
  }
  return {};
}

Result<void> CheckOwner(const VolumeJob& job, const Target& target) {
  if (!target.record || target.record->owner == job.operation().owner) return {};
  // Once its owner has withdrawn it, force is the way out here too.
  if (job.operation().force && CSI_TRY(IsWithdrawn(job.parts().root, target.record->path)))
    return {};
  const std::string& owner = target.record->owner;
  return Refused("{} belongs to owner {}", target.record->path, Quoted(owner))
      .WithHint(
          owner == kManualOwner
              ? "unmount it with: " + UmountCommand(target.record->path)
              : fmt::format("change it with: csi-shim apply --owner {} FILE", ShellQuoted(owner)));
}

Result<void> CheckTargetIsAvailable(const VolumeJob& job, const MountRequest& request) {
  const Target* known = job.state().FindTarget(request.target);
  if (known == nullptr || known->released) {
    CSI_TRY(CheckClaimable(job.parts().root, request.target, job.state().key));
    CSI_TRY(CheckNotWantedByAnother(job.parts().root, request.target, job.operation().owner));
    CSI_TRY(CheckSharingIsAllowed(job, request));
    return CheckPathIsEmpty(job, request.target);
  }
  if (!known->record) {
    return Refused("the record of {} is unreadable: {}", request.target, known->damage)
        .WithHint("run: csi-shim umount --force " + ShellQuoted(request.target.str()));
  }
  CSI_TRY(CheckOwner(job, *known));
  CSI_TRY(CheckSameTarget(known->record->options, request.target_options));
  // No step would follow, so no file would pass to the group.
  const auto& recorded = job.state().record;
  if (known->phase == Phase::kDone && request.options.fs_group && recorded &&
      !recorded->settings.options.fs_group) {
    return Refused("--fs-group conflicts with an earlier request for this target, which had none")
        .WithHint("unmount the target first");
  }
  const bool may_hold_something =
      known->phase != Phase::kUnsent &&
      (!known->record->options.verify || CSI_TRY(TargetIsOccupied(job.parts(), request.target)));
  return may_hold_something ? Result<void>() : CheckPathIsEmpty(job, request.target);
}

}  // namespace csi_shim
