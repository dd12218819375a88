#include "mounter/confirmation.h"

#include <algorithm>

#include "kernel_view/holders.h"
#include "model/mount_index.h"
#include "mounter/holders.h"

namespace csi_shim {
namespace {

// The mounts of a stage may lie below its path. What lies inside a mount is someone else's.
Result<std::vector<std::pair<AbsolutePath, Occupant>>> OccupantsOf(const MounterParts& parts,
                                                                   const VolumeState& state,
                                                                   const AbsolutePath& path) {
  std::vector<std::pair<AbsolutePath, Occupant>> occupants;
  if (const Occupant top = CSI_TRY(OccupantOf(parts.kernel(), path))) {
    occupants.emplace_back(path, top);
  } else if (path == state.staging_path) {
    for (const MountEntry& mount : CSI_TRY(parts.mounts.AtOrUnder(path))) {
      const Occupant below = CSI_TRY(OccupantOf(parts.kernel(), mount.mount_point));
      if (below) occupants.emplace_back(mount.mount_point, below);
    }
  }
  return occupants;
}

// No two filesystems have one number at a time, so the earlier of them has ended.
bool IsSuperseded(const Footprint& earlier, const Footprint& now) {
  if (earlier.boot_id != now.boot_id) return true;
  return earlier.filesystem == now.filesystem && earlier.instance.IsKnownToDifferFrom(now.instance);
}

// Of two different mounts that have appeared at once, either may be the stranger's.
Result<bool> CoversAnother(const MounterParts& parts, const Occupant& occupant,
                           const MountIdentity& identity) {
  const auto below =
      occupant.mount ? CSI_TRY(parts.mounts.ParentOf(*occupant.mount)) : std::nullopt;
  if (!below || below->mount_point != occupant.mount->mount_point || below->fs_type == "autofs")
    return false;
  const Occupant covered = {below, occupant.raw};
  return !IsSameVolume(CSI_TRY(Identify(parts.kernel(), covered, identity.boot_id)), identity);
}

void SaveFootprintsIfPossible(Job& job, const std::vector<Footprint>& footprints) {
  if (footprints == job.state().stage.footprints) return;
  job.records().AdoptStage(job.driver().volume());
  std::ignore = job.records().Update(job.state().stage,
                                     [&](Progress& progress) { progress.footprints = footprints; });
}

// Whether the next publish will bind the same staging mount, so that the identity fits it too.
bool WillBeBoundAgain(const VolumeState& state, const MountIdentity& noted) {
  const auto& staged = state.stage.identity;
  return noted.shows_staging && state.stage.phase == Phase::kDone && staged &&
         staged->boot_id == noted.boot_id && staged->filesystem == noted.filesystem &&
         (!noted.device || staged->device == noted.device);
}

}  // namespace

Result<void> ExpectingNewMount(Job& job, const Record& record, const AbsolutePath& path,
                               const std::function<Result<void>()>& forward_call) {
  const MounterParts& parts = job.parts();
  const MountIdentity* noted = job.state().IdentityAt(path);
  if (noted == nullptr || WillBeBoundAgain(job.state(), *noted)) return forward_call();
  if (CSI_TRY(OccupantOf(parts.kernel(), path))) return forward_call();
  const MountIdentity earlier = *noted;
  if (auto dropped =
          job.records().Update(record, [](Progress& progress) { progress.identity.reset(); });
      !dropped) {
    NoteIdentity(job, record, earlier);
    return dropped;
  }
  Result<void> answer = forward_call();
  if (!answer && answer.error().code == ErrorCode::kRetry) return answer;  // It may yet mount.
  const auto occupant = OccupantOf(parts.kernel(), path);
  // From the wrong namespace we do not see what the driver has mounted.
  if (occupant && !*occupant &&
      (earlier.seen_from == parts.mounts.OwnNamespace() ||
       CheckUnmountedEverywhere(parts.mounts, parts.root.disk(), path))) {
    NoteIdentity(job, record, earlier);
  }
  return answer;
}

Result<std::optional<MountIdentity>> IdentityToNote(Job& job, const AbsolutePath& path,
                                                    const Occupant& occupant, bool shows_staging) {
  const MounterParts& parts = job.parts();
  if (!occupant) return std::nullopt;
  MountIdentity identity = CSI_TRY(Identify(parts.kernel(), occupant, parts.root.boot_id()));
  identity.shows_staging = shows_staging;
  const bool is_recognised = shows_staging || job.state().IdentityAt(path) != nullptr;
  if (!is_recognised && CSI_TRY(CoversAnother(parts, occupant, identity))) return std::nullopt;
  return std::optional(std::move(identity));
}

void NoteIdentity(Job& job, const Record& record, const std::optional<MountIdentity>& identity) {
  std::ignore =
      job.records().Update(record, [&](Progress& progress) { progress.identity = identity; });
}

Result<std::vector<Footprint>> FootprintsWith(Job& job, const AbsolutePath& path) {
  const MounterParts& parts = job.parts();
  const VolumeState& state = job.state();
  std::vector<Footprint> footprints = state.stage.footprints;
  for (const auto& [where, occupant] : CSI_TRY(OccupantsOf(parts, state, path))) {
    if (occupant.raw && occupant.raw->has_no_disk) continue;
    // Which mounts are its source was settled the first time, before any workload had made more.
    const auto is_noted = [&](const Footprint& now) {
      return std::ranges::any_of(footprints, [&](const Footprint& noted) {
        return noted.boot_id == now.boot_id && noted.filesystem == now.filesystem &&
               noted.device == now.device && noted.instance == now.instance &&
               now.part.IsAtOrUnder(noted.part);
      });
    };
    if (is_noted(
            CSI_TRY(FootprintOf(parts.kernel(), where, occupant, parts.root.boot_id(), nullptr))))
      continue;
    const Footprint now =
        CSI_TRY(FootprintOf(parts.kernel(), where, occupant, parts.root.boot_id(),
                            [&](const MountEntry& mount) { return IsAccountedFor(parts, mount); }));
    std::erase_if(footprints, [&](const Footprint& earlier) { return IsSuperseded(earlier, now); });
    footprints.push_back(now);
  }
  return footprints;
}

Result<void> NoteFootprints(Job& job, const AbsolutePath& path) {
  // A bind of the stage adds nothing, and a raw target's device file may show another disk by now.
  const MountIdentity* noted = job.state().IdentityAt(path);
  if ((noted != nullptr && (noted->is_raw || noted->shows_staging)) || !job.volume()) return {};
  SaveFootprintsIfPossible(job, CSI_TRY(FootprintsWith(job, path)));
  return {};
}

void ForgetVanishedDevices(Job& job) {
  std::vector<Footprint> footprints = job.state().stage.footprints;
  std::erase_if(footprints, [&](Footprint& footprint) {
    const auto is_gone = job.parts().host.HasVanished(footprint.device);
    if (!is_gone || !*is_gone) return false;
    // A btrfs goes on without the disk that it began on.
    footprint.device = {};
    return footprint.instance.token.empty();
  });
  SaveFootprintsIfPossible(job, footprints);
}

}  // namespace csi_shim
