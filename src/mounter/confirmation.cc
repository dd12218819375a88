#include "mounter/confirmation.h"

#include <algorithm>

#include "mounts/holders.h"
#include "mounts/mount_index.h"

namespace csi_shim {
namespace {

Result<std::optional<BlockDevice>> SoleDeviceOf(const MounterParts& parts, const VolumeState& state,
                                                const MountEntry& mount) {
  // A bind of a subdirectory always has the whole filesystem mounted somewhere else.
  const auto device = mount.root.IsRoot() ? parts.host.DeviceOf(mount) : std::nullopt;
  if (!device) return std::nullopt;
  // The second time the workloads' own copies are there too, so the first answer stands.
  if (std::ranges::count(state.SoleDevices(parts.root.boot_id()), *device, &SoleDevice::device) >
      0) {
    return device;
  }
  const auto table = CSI_TRY(parts.mounts.Around(mount));
  const MountList others = OtherMountsOf(*table, mount, false, [&](const MountEntry& entry) {
    return state.FindTarget(entry.mount_point) != nullptr;
  });
  return others.empty() ? device : std::nullopt;
}

// Of two different mounts that have appeared at once, either may be the stranger's.
Result<bool> CoversAnother(const MounterParts& parts, const Occupant& occupant,
                           const MountIdentity& identity) {
  const auto below =
      occupant.mount ? CSI_TRY(parts.mounts.ParentOf(*occupant.mount)) : std::nullopt;
  return below && below->mount_point == occupant.mount->mount_point && below->fs_type != "autofs" &&
         !IsSameVolume(Identify(parts.kernel(), {below, occupant.raw}, identity.boot_id), identity);
}

// Then the note holds for the next mount too, even if that is never confirmed.
bool WillBeBoundAgain(const VolumeState& state, const MountIdentity& noted) {
  const auto& staged = state.staging_identity;
  return noted.shows_staging && state.stage == Phase::kDone && staged &&
         staged->boot_id == noted.boot_id && staged->filesystem == noted.filesystem &&
         (!noted.device || staged->device == noted.device);
}

}  // namespace

Result<void> ExpectingNewMount(Job& job, const AbsolutePath& path,
                               const std::function<Result<void>()>& forward_call) {
  const MounterParts& parts = job.parts();
  const MountIdentity* noted = job.state().IdentityAt(path);
  if (noted == nullptr || WillBeBoundAgain(job.state(), *noted)) return forward_call();
  if (CSI_TRY(OccupantOf(parts.kernel(), path))) return forward_call();
  const MountIdentity earlier = *noted;
  job.records().NoteIdentity(path, std::nullopt);
  Result<void> answer = forward_call();
  if (!answer && answer.error().code == ErrorCode::kRetry) return answer;  // It may yet mount.
  const auto occupant = OccupantOf(parts.kernel(), path);
  // From the wrong namespace we do not see what the driver has mounted.
  if (occupant && !*occupant &&
      (earlier.seen_from == parts.mounts.OwnNamespace() ||
       CheckUnmountedEverywhere(parts.mounts, parts.root.disk(), path))) {
    job.records().NoteIdentity(path, earlier);
  }
  return answer;
}

Result<StagingMount> DescribeStagingMount(const MounterParts& parts, const VolumeState& state) {
  const MountList mounts = CSI_TRY(parts.mounts.AtOrUnder(state.staging_path));
  if (mounts.empty()) return StagingMount();
  const auto top = CSI_TRY(parts.mounts.Find(state.staging_path));
  const MountEntry& mount = top ? *top : mounts.front();
  const auto sole_device = CSI_TRY(SoleDeviceOf(parts, state, mount));
  return StagingMount{top ? StagingShape::kAt : StagingShape::kBelow, mount.read_only,
                      parts.root.boot_id(), mount.device, sole_device};
}

Result<void> NoteMount(Job& job, const AbsolutePath& path, const Occupant& occupant,
                       bool shows_staging) {
  const MounterParts& parts = job.parts();
  std::optional<MountIdentity> identity;
  if (occupant) {
    identity = Identify(parts.kernel(), occupant, parts.root.boot_id());
    identity->shows_staging = shows_staging;
    const bool is_recognised = shows_staging || job.state().IdentityAt(path) != nullptr;
    if (!is_recognised && CSI_TRY(CoversAnother(parts, occupant, *identity))) identity.reset();
  }
  job.records().NoteIdentity(path, identity);
  return {};
}

Result<std::optional<VolumeRecord>> RecordWithDeviceAt(Job& job, const AbsolutePath& path,
                                                       const Occupant& occupant) {
  const MounterParts& parts = job.parts();
  const VolumeState& state = job.state();
  SoleDevice sole = {parts.root.boot_id()};
  if (occupant.raw) {
    sole.device = occupant.raw->device;
    // A bind of the target shows the same file as the target does.
    std::tie(sole.filesystem, sole.raw_file) =
        occupant.mount ? Place(occupant.mount->device, occupant.mount->root)
                       : MountIndex(CSI_TRY(parts.mounts.All())).PlaceAt(path);
  } else if (occupant.mount) {
    const auto device = CSI_TRY(SoleDeviceOf(parts, state, *occupant.mount));
    if (!device) return std::nullopt;
    sole.device = *device;
    sole.filesystem = occupant.mount->device;
  }
  if (!occupant || std::ranges::count(state.SoleDevices(sole.boot_id), sole) > 0)
    return std::nullopt;
  VolumeRecord record =
      state.own.record.value_or(VolumeRecord{.settings = {job.driver().volume()}});
  std::erase_if(record.target_devices, [&](const SoleDevice& earlier) {
    return earlier.boot_id != sole.boot_id || parts.host.HasVanished(earlier.device);
  });
  record.target_devices.push_back(std::move(sole));
  return record;
}

Result<void> NoteUnconfirmedDevice(Job& job, const AbsolutePath& path) {
  const Occupant occupant = CSI_TRY(OccupantOf(job.parts().kernel(), path));
  // Such a target's device file may show another volume's disk by now.
  if (occupant.raw && job.state().IdentityAt(path) != nullptr) return {};
  const auto record = CSI_TRY(RecordWithDeviceAt(job, path, occupant));
  if (record) job.records().SaveRecordIfPossible(*record);
  return {};
}

void ForgetVanishedDevices(Job& job) {
  const Host& host = job.parts().host;
  auto record = job.state().own.record;
  if (!record) return;
  std::erase_if(record->target_devices,
                [&](const SoleDevice& sole) { return host.HasVanished(sole.device); });
  if (auto& mount = record->staging_mount;
      mount && mount->sole_device && host.HasVanished(*mount->sole_device)) {
    mount->sole_device.reset();
  }
  if (record != job.state().own.record) job.records().SaveRecordIfPossible(*record);
}

}  // namespace csi_shim
