#include "doctor/checks.h"
#include "doctor/doctor.h"
#include "doctor/fixes.h"
#include "store/locked_volume.h"
#include "store/staging_record.h"
#include "store/target_links.h"

namespace csi_shim::doctor {
namespace {

Error ChangedMeanwhile() { return Refused("it changed while we looked"); }

Result<void> RebuildRecord(StateRoot& root, const Site& site, const VolumeId& volume,
                           const Call& call) {
  LockedVolume locked = CSI_TRY(LockedVolume::Open(root, site.volume->key, call, site.path));
  const VolumeState& now = locked.state();
  // A teardown may have finished since, and its stage must not come back.
  if (now.vol_data.body || now.Identify() != site.volume->Identify() ||
      now.Users().size() != site.volume->Users().size() ||
      (!now.Identify() && CSI_TRY(root.disk().KindOf(site.path)) == FileKind::kMissing)) {
    return ChangedMeanwhile();
  }
  CSI_TRY(KeepDamagedRecord(root, now.key, RecordBeside(site.path)));
  return locked.SaveVolData(volume);
}

// The locks keep out a stage or a publish of ours that has made its directory a moment ago.
Result<void> RemoveEmpty(StateRoot& root, const Site& site,
                         const std::vector<AbsolutePath>& directories, const Call& call) {
  const auto lock = CSI_TRY(site.IsStaging() ? LockVolume(root, site.volume->key, call)
                                             : LockTargetPath(root, site.path, call));
  if (CSI_TRY(root.disk().KindOf(RecordBeside(site.path))) != FileKind::kMissing ||
      CSI_TRY(VolumeUsingPath(root, site.path))) {
    return ChangedMeanwhile();
  }
  for (const AbsolutePath& directory : directories) {
    CSI_TRY(root.disk().RemoveEmptyDirectory(directory));
  }
  return {};
}

}  // namespace

Result<std::vector<RepairStep>> Repair(Engine& engine, const Clues& clues,
                                       const Operation& operation) {
  const MounterParts& parts = engine.parts();
  // Whoever holds a lock is at work there, and the survey would grow stale while we waited.
  const Call call = AtMost(operation.call, std::chrono::seconds(1));
  const auto survey = CSI_TRY(TakeSurvey(engine, clues, call));
  std::vector<RepairStep> steps;
  const auto take = [&](RepairStep step, const std::function<Result<void>()>& act) {
    const Result<void> done = operation.dry_run || !step.obstacle.empty() ? Result<void>() : act();
    if (!done) step.obstacle = done.error().message;
    steps.push_back(std::move(step));
  };
  for (const Site& site : survey->sites) {
    if (call.stop.stop_requested()) break;
    if (const auto volume = ProvenOwnerOfLostRecord(*survey, site)) {
      const std::string copy =
          fmt::format(", keeping the damaged one in {}", survey->layout().DamagedRecords());
      take({RecordBeside(site.path), fmt::format("rebuild the record of {}{}", DisplayName(*volume),
                                                 site.volume->vol_data.Exists() ? copy : "")},
           [&] { return RebuildRecord(parts.root, site, *volume, call); });
    } else if (const auto empty = EmptyDirectoriesOf(*survey, site); !empty.empty()) {
      take({empty.back(), "remove the empty directory",
            survey->IsBlind() ? "it may be mounted where we cannot see" : ""},
           [&] { return RemoveEmpty(parts.root, site, empty, call); });
    }
  }
  return steps;
}

}  // namespace csi_shim::doctor
