#include "mounter/observe.h"

#include <algorithm>

#include "mounter/holders.h"
#include "planner/record_facts.h"
#include "store/desired_mounts.h"
#include "store/target_links.h"

namespace csi_shim {
namespace {

bool IsStacked(const MountList& mounts, const AbsolutePath& path) {
  return std::ranges::count(mounts, path, &MountEntry::mount_point) > 1;
}

MountState WithHealth(MountState state, const AbsolutePath& path, const Suspicions& suspicions) {
  const auto sick = suspicions.sick_mounts.find(path);
  return IsMounted(state) && sick != suspicions.sick_mounts.end() ? sick->second.state : state;
}

// The files of a target that is published without a mount are the driver's.
Result<bool> HoldsUserContent(const MounterParts& parts, const TargetFacts& facts,
                              const Target* target) {
  if (IsMounted(facts.mount)) return false;
  if (!MayHaveActed(facts.phase) || !target->body) return HasContent(parts, facts.path);
  if (!target->body->options.verify) return false;
  return HasContent(parts, facts.path, target->drivers_files);
}

// Only a restage depends on the others' mounts, so only then is each of them looked at.
Result<void> ObserveOtherUsers(const MounterParts& parts, const VolumeState& state,
                               const Goal& goal, Facts& facts) {
  for (const Target* user : state.Users()) {
    const auto path = user->Path();
    if (!path || (goal.HasTarget() && path == goal.target) || !MayHaveActed(user->phase)) continue;
    TargetFacts other = FactsOfTarget(*path, user);
    other.mount = CSI_TRY(StateOfTarget(parts, state, *path, user));
    other.has_content = CSI_TRY(HoldsUserContent(parts, other, user));
    if (facts.other_user.damage.empty()) facts.other_user = other;
    if (IsMounted(other.mount)) break;
  }
  return {};
}

Result<bool> HasGoneReadOnly(const MounterParts& parts, const VolumeState& state) {
  const StagingMount* confirmed = state.ConfirmedMount();
  if (confirmed == nullptr || confirmed->read_only) return false;
  const auto mount = CSI_TRY(parts.mounts.Find(state.staging_path));
  return mount && mount->read_only;
}

// A tmpfs never needs healing, and a new one has none of the data, even with the old one's number.
Result<bool> IsSameTmpfs(const MounterParts& parts, const VolumeState& state,
                         const MountIdentity& confirmed, const MountEntry& mount) {
  if (mount.device != confirmed.filesystem) return false;
  const FilesystemInstance now = CSI_TRY(parts.host.InstanceOf(mount, mount.mount_point));
  return std::ranges::none_of(state.Footprints(parts.root.boot_id()), [&](const Footprint& noted) {
    return noted.filesystem == mount.device && noted.instance.IsKnownToDifferFrom(now);
  });
}

Result<bool> IsAsConfirmed(const MounterParts& parts, const VolumeState& state,
                           const MountIdentity& confirmed, const Occupant& occupant) {
  const MountIdentity now = CSI_TRY(Identify(parts.kernel(), occupant, parts.root.boot_id()));
  if (IsSameVolume(confirmed, now)) {
    if (occupant.mount && occupant.mount->fs_type == "tmpfs" && IsWhole(*occupant.mount)) {
      return IsSameTmpfs(parts, state, confirmed, *occupant.mount);
    }
    // Some drivers give all their volumes one source, so another's mount can look like a cure.
    const bool is_new = occupant.mount && !now.device && now.filesystem != confirmed.filesystem;
    return !is_new || !CSI_TRY(ShowsAnotherVolume(parts, state, *occupant.mount));
  }
  // The very same filesystem is the volume, whatever has become of its disks and their names.
  for (const Footprint& footprint : state.Footprints(parts.root.boot_id())) {
    if (occupant.mount && occupant.mount->device == footprint.filesystem &&
        occupant.mount->root.IsAtOrUnder(footprint.part) &&
        occupant.mount->root == confirmed.root &&
        CSI_TRY(parts.host.LifeOf(footprint.filesystem, footprint.instance.token)) ==
            Life::kAlive) {
      return true;
    }
  }
  return false;
}

// Whose mount it is, at a target where the driver once confirmed one.
Result<MountState> Recognise(const MounterParts& parts, const VolumeState& state,
                             const MountIdentity& confirmed, const Occupant& occupant) {
  // A device file or a link that the driver made itself outlasts a reboot, unlike its disk.
  if (confirmed.is_raw && !occupant.mount && confirmed.boot_id != parts.root.boot_id())
    return MountState::kBroken;
  if (CSI_TRY(IsAsConfirmed(parts, state, confirmed, occupant))) {
    const bool is_stale = occupant.raw && CSI_TRY(parts.host.HasVanished(confirmed.device.value()));
    return is_stale ? MountState::kBroken : MountState::kMounted;
  }
  if (!occupant.mount) return MountState::kForeign;
  if (CSI_TRY(ShowsStaging(parts.kernel(), *occupant.mount, state.staging_path))) {
    return StateOfStaging(parts, state);
  }
  // A bind of the bare staging directory is the driver's own, so an unpublish may take it away.
  return ShowsBareStaging(*occupant.mount, state.staging_path) ? MountState::kBroken
                                                               : MountState::kForeign;
}

// With no record of the namespace that confirmed it, the mount that a teardown sees may be only
// this namespace's copy of the host's.
bool IsConfirmedElsewhere(const MounterParts& parts, const Goal& goal,
                          const MountIdentity* confirmed, MountState mount) {
  if (confirmed == nullptr) return !goal.IsForward() && IsMounted(mount);
  return confirmed->boot_id == parts.root.boot_id() &&
         confirmed->seen_from != parts.mounts.OwnNamespace();
}

}  // namespace

Result<MountState> StateOfStaging(const MounterParts& parts, const VolumeState& state) {
  const MountList mounts = CSI_TRY(parts.mounts.AtOrUnder(state.staging_path));
  const StagingMount* confirmed = state.vol_data.Exists() && state.stage.phase != Phase::kSkipped
                                      ? state.ConfirmedMount()
                                      : nullptr;
  if (mounts.empty()) return confirmed == nullptr ? MountState::kBare : MountState::kLost;
  const Occupant top = CSI_TRY(OccupantOf(parts.kernel(), state.staging_path));
  const auto& identity = state.stage.identity;
  if (top && identity && !CSI_TRY(IsAsConfirmed(parts, state, *identity, top)))
    return MountState::kForeign;
  if (state.stage.phase != Phase::kDone) {
    const bool is_stacked = state.vol_data.body && IsStacked(mounts, state.staging_path);
    return is_stacked ? MountState::kStacked : MountState::kMounted;
  }
  if (confirmed == nullptr || confirmed->shape == StagingShape::kBelow) return MountState::kMounted;
  return top.mount && (identity || top.mount->device == confirmed->device) ? MountState::kMounted
                                                                           : MountState::kLost;
}

Result<MountState> StateOfTarget(const MounterParts& parts, const VolumeState& state,
                                 const AbsolutePath& path, const Target* target) {
  const Phase phase = target == nullptr || target->released ? Phase::kAbsent : target->phase;
  const Occupant occupant = CSI_TRY(OccupantOf(parts.kernel(), path));
  if (!occupant) {
    // The driver's link to a device that is gone.
    if (MayHaveActed(phase) && target->identity && target->identity->is_raw &&
        CSI_TRY(parts.root.disk().KindOf(path)) == FileKind::kLink)
      return MountState::kBroken;
    const bool was_mounted = phase == Phase::kDone && target->body && target->body->options.verify;
    return was_mounted || phase == Phase::kLapsed ? MountState::kLost : MountState::kBare;
  }
  if (MayHaveActed(phase) && target->identity) {
    const MountState whose = CSI_TRY(Recognise(parts, state, *target->identity, occupant));
    if (whose == MountState::kForeign || whose == MountState::kBroken) return whose;
  }
  const bool is_unconfirmed = phase == Phase::kUncertain && !target->pod;
  // Nothing tells whether that device is still the disk that the driver put there.
  if (is_unconfirmed && occupant.raw && !target->identity) return MountState::kStacked;
  return is_unconfirmed && IsStacked(CSI_TRY(parts.mounts.AtOrUnder(path)), path)
             ? MountState::kStacked
             : MountState::kMounted;
}

Result<Facts> Observe(const MounterParts& parts, const VolumeState& state, const Goal& goal,
                      const Suspicions& suspicions) {
  const MountState staging = CSI_TRY(StateOfStaging(parts, state));
  const Target* target = goal.HasTarget() ? state.FindTarget(goal.target) : nullptr;
  // A path that is not this volume's may lie inside another one, which may hang.
  const bool is_user = target != nullptr && !target->released;
  if (goal.HasTarget() && goal.IsForward() && !is_user) {
    CSI_TRY(CheckPathIsFree(parts.root, goal.target, state.key));
  }
  const bool is_linked = goal.HasTarget() && !goal.IsForward() && target == nullptr &&
                         CSI_TRY(ReadTargetLink(parts.root, goal.target)) == state.key;
  const bool needs_target = goal.HasTarget() && (goal.IsForward() || is_user || is_linked);
  const MountState at_target =
      needs_target ? CSI_TRY(StateOfTarget(parts, state, goal.target, target)) : MountState::kBare;
  Facts facts = FactsOfRecords(state, goal);
  facts.attachment.is_doubted = suspicions.seems_detached;
  facts.staging.mount = WithHealth(staging, state.staging_path, suspicions);
  facts.target.mount = WithHealth(at_target, goal.target, suspicions);

  facts.target.is_linked |= is_linked;
  if (needs_target) {
    facts.target.has_content = CSI_TRY(HoldsUserContent(parts, facts.target, target));
  }
  if (goal.HasTarget() && goal.force) {
    facts.target.is_withdrawn = IsWithdrawn(parts.root, goal.target);
  }
  facts.is_confirmed_elsewhere =
      IsConfirmedElsewhere(parts, goal, state.IdentityAt(state.staging_path), staging) ||
      (is_user && IsConfirmedElsewhere(parts, goal, state.IdentityAt(goal.target), at_target));
  if (!goal.IsForward()) return facts;
  // A driver that is not known to mount may need the directory itself.
  const bool is_mount_point = goal.verify || (is_user && target->identity);
  facts.target.is_exposed = goal.seal && is_mount_point && !IsMounted(at_target) &&
                            !facts.target.has_content &&
                            !CSI_TRY(parts.root.disk().SealAt(goal.target)).is_immutable;
  // Promise 10: the device's number may be another disk's by now, so no confirmation of it stands.
  if (CSI_TRY(HasLostDevice(parts, state))) {
    if (state.attachment.phase == Phase::kDone) facts.attachment.phase = Phase::kLapsed;
    if (state.stage.phase == Phase::kDone && !IsMounted(staging))
      facts.staging.phase = Phase::kLapsed;
  }
  if (facts.staging.mount != MountState::kMounted && facts.staging.mount != MountState::kBare) {
    CSI_TRY(ObserveOtherUsers(parts, state, goal, facts));
  } else if (goal.HasTarget() && IsMounted(staging)) {
    facts.staging.has_gone_read_only = CSI_TRY(HasGoneReadOnly(parts, state));
  }
  return facts;
}

Result<bool> HasLostDevice(const MounterParts& parts, const VolumeState& state) {
  for (const Footprint& footprint : state.Footprints(parts.root.boot_id())) {
    if (CSI_TRY(parts.host.HasVanished(footprint.device))) return true;
  }
  return false;
}

Result<bool> HasContent(const MounterParts& parts, const AbsolutePath& target,
                        const std::vector<std::string>& drivers_files) {
  const FileKind kind = CSI_TRY(parts.root.disk().KindOf(target));
  if (kind == FileKind::kDirectory) {
    return !std::ranges::includes(drivers_files, CSI_TRY(parts.root.disk().List(target)));
  }
  return kind != FileKind::kMissing && kind != FileKind::kEmptyFile;
}

}  // namespace csi_shim
