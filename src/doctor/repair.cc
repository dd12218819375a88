#include "base/encoding.h"
#include "doctor/checks.h"
#include "doctor/doctor.h"
#include "os/atomic_file.h"
#include "store/locked_volume.h"
#include "store/staging_record.h"
#include "store/target_claims.h"

namespace csi_shim::doctor {
namespace {

Error ChangedMeanwhile() { return Refused("it changed while we looked"); }

// Named after the content, so that no copy ever replaces a different one.
Result<void> KeepCopy(StateRoot& root, const VolumeKey& key, std::string_view bytes) {
  constexpr std::size_t kDigits = 12;
  const AbsolutePath copy = root.layout().DamagedRecords() /
                            fmt::format("{}-{}-{}", key.driver_directory(), key.volume_directory(),
                                        Sha256Hex(bytes).substr(0, kDigits));
  CSI_TRY(root.MakeDirectory(copy.Parent()));
  return WriteDurably(root.disk(), copy, TemporaryBeside(copy), bytes, 0600);
}

Result<void> RebuildRecord(StateRoot& root, const Site& site, const VolumeId& volume,
                           const Call& call) {
  constexpr std::size_t kLargestCopy = std::size_t{64} << 20U;
  LockedVolume locked = CSI_TRY(LockedVolume::Open(root, site.volume->key, call, site.path));
  const VolumeState& now = locked.state();
  // A teardown may have finished since, and its stage must not come back.
  if (now.staging.record || now.Identify() != volume ||
      now.Users().size() != site.volume->Users().size()) {
    return ChangedMeanwhile();
  }
  if (const auto damaged = CSI_TRY(root.disk().Read(RecordBeside(site.path), kLargestCopy))) {
    CSI_TRY(KeepCopy(root, now.key, *damaged));
  }
  return locked.SaveStaging(volume);
}

// The locks keep out a stage or a publish of ours that has made its directory a moment ago.
Result<void> RemoveEmpty(StateRoot& root, const Site& site,
                         const std::vector<AbsolutePath>& directories, const Call& call) {
  const auto lock = CSI_TRY(site.IsStaging() ? LockVolume(root, site.volume->key, call)
                                             : LockTargetPath(root, site.path, call));
  if (CSI_TRY(root.disk().KindOf(RecordBeside(site.path))) != FileKind::kMissing ||
      CSI_TRY(ReadLiveClaim(root, site.path))) {
    return ChangedMeanwhile();
  }
  for (const AbsolutePath& directory : directories) {
    CSI_TRY(root.disk().RemoveEmptyDirectory(directory));
  }
  return {};
}

}  // namespace

Result<std::vector<RepairStep>> Repair(const MounterParts& parts, const Operation& operation) {
  // Whoever holds a lock is at work there, and the survey would grow stale while we waited.
  const Call call = AtMost(operation.call, std::chrono::seconds(1));
  const auto survey = CSI_TRY(TakeSurvey(parts));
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
                                                 site.volume->staging.Exists() ? copy : "")},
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
