#include "mounter/kernel_checks.h"

#include <algorithm>

#include "volume/mount_relations.h"

namespace csi_shim {
namespace {

Result<Sight> SightOfMount(const MounterParts& parts, const AbsolutePath& path, Phase phase,
                           const Call& call) {
  if (!CSI_TRY(parts.mounts.Find(path))) return Sight::kSound;
  constexpr Duration kLongestProbe = std::chrono::seconds(5);
  ReportProgress(call, fmt::format("the filesystem at {}", path));
  const auto health = CSI_TRY(parts.host.Probe({path}, AtMost(call, kLongestProbe)));
  if (health.front().state == MountHealth::State::kHung) {
    return Retry("the filesystem at {} does not answer", path)
        .WithHint("bring its server back, or unmount the volume");
  }
  if (health.front().state == MountHealth::State::kBroken) return Sight::kBroken;
  if (phase == Phase::kDone) return Sight::kSound;
  const MountList mounts = CSI_TRY(parts.mounts.AtOrUnder(path));
  return std::ranges::count(mounts, path, &MountEntry::mount_point) > 1 ? Sight::kStacked
                                                                        : Sight::kSound;
}

Result<std::optional<BlockDevice>> SoleDeviceOf(const MounterParts& parts, const VolumeState& state,
                                                const MountEntry& mount) {
  // A bind of a subdirectory always has the whole filesystem mounted somewhere else.
  const auto device = mount.root.IsRoot() ? parts.host.DeviceOf(mount) : std::nullopt;
  if (!device) return std::nullopt;
  // On a second look the workloads' own copies are there too, so the first look's answer stands.
  if (const auto* look = state.record && state.record->look ? &*state.record->look : nullptr;
      look != nullptr && look->boot_id == parts.root.boot_id() && look->sole_device == device) {
    return device;
  }
  const auto table = CSI_TRY(parts.mounts.Around(mount));
  const MountList others = OtherMountsOf(*table, mount, false, [&](const MountEntry& entry) {
    return state.FindTarget(entry.mount_point) != nullptr;
  });
  return others.empty() ? device : std::nullopt;
}

}  // namespace

Result<StagingLook> LookAtStaging(const MounterParts& parts, const VolumeState& state) {
  StagingLook look = {.boot_id = parts.root.boot_id()};
  auto mount = CSI_TRY(parts.mounts.Find(state.staging_path));
  if (mount) {
    look.shape = StagingShape::kAt;
  } else if (auto below = CSI_TRY(parts.mounts.AtOrUnder(state.staging_path)); !below.empty()) {
    look.shape = StagingShape::kBelow;
    mount = below.front();
  } else {
    return StagingLook();
  }
  look.read_only = mount->read_only;
  look.device = mount->device;
  look.sole_device = CSI_TRY(SoleDeviceOf(parts, state, *mount));
  return look;
}

Result<bool> StagingIsLost(const MounterParts& parts, const VolumeState& state) {
  if (!state.record || !state.record->look) return false;
  const StagingLook& look = *state.record->look;
  if (look.shape == StagingShape::kNothing) return false;
  if (look.shape == StagingShape::kBelow) {
    return CSI_TRY(parts.mounts.AtOrUnder(state.staging_path)).empty();
  }
  const auto mount = CSI_TRY(parts.mounts.Find(state.staging_path));
  return !mount || (state.stage == Phase::kDone && mount->device != look.device);
}

Result<bool> TargetIsOccupied(const MounterParts& parts, const AbsolutePath& target) {
  return CSI_TRY(parts.mounts.Find(target)) || CSI_TRY(parts.host.IsReadOnlyDevice(target));
}

Result<bool> TargetIsLost(const MounterParts& parts, const Target& target) {
  if (target.released || !target.record) return false;
  if (target.phase == Phase::kLapsed) return true;
  return target.phase == Phase::kDone && target.record->options.verify &&
         !CSI_TRY(TargetIsOccupied(parts, target.record->path));
}

Result<Sight> SightOfStaging(const MounterParts& parts, const VolumeState& state,
                             const Call& call) {
  if (!state.staging.record) return Sight::kSound;
  const Sight sight = CSI_TRY(SightOfMount(parts, state.staging_path, state.stage, call));
  return sight == Sight::kSound && CSI_TRY(StagingIsLost(parts, state)) ? Sight::kLost : sight;
}

Result<Sight> SightOfTarget(const MounterParts& parts, const Target& target, const Call& call) {
  if (CSI_TRY(TargetIsLost(parts, target))) return Sight::kLost;
  return SightOfMount(parts, target.record.value().path, target.phase, call);
}

Result<bool> HasContent(const MounterParts& parts, const AbsolutePath& target) {
  const FileKind kind = CSI_TRY(parts.root.disk().KindOf(target));
  if (kind == FileKind::kDirectory) return !CSI_TRY(parts.root.disk().List(target)).empty();
  return kind != FileKind::kMissing && kind != FileKind::kEmptyFile;
}

}  // namespace csi_shim
