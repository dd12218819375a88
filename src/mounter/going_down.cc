// Mounter's operations that give a volume back.
#include <tuple>

#include "mounter/steps.h"
#include "mounter/target_checks.h"
#include "store/kubelet_tree.h"
#include "store/staging_record.h"
#include "store/target_claims.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

// A teardown that has nothing to undo takes no lock, so that it creates nothing either.
Result<bool> HasNoTrace(const StateRoot& root, const VolumeKey& key) {
  if (CSI_TRY(root.disk().KindOf(root.layout().Own())) != FileKind::kMissing) return false;
  const VolumeState state = CSI_TRY(ReadVolume(root, key));
  return !state.HasRecords() &&
         CSI_TRY(root.disk().KindOf(state.staging_path.Parent())) == FileKind::kMissing;
}

Result<void> CheckNothingIsMountedAt(const MounterParts& parts, const AbsolutePath& target) {
  if (!CSI_TRY(parts.mounts.Find(target))) return {};
  return Refused("something is mounted there that we have no record of, so it is left alone")
      .WithHint("check the path and --root; csi-shim list shows the targets that we know");
}

Result<UnmountView> ViewForUnmount(const VolumeJob& job, const Target& target) {
  const VolumeState& state = job.state();
  const bool staged =
      state.staging.Exists() || !CSI_TRY(job.parts().mounts.AtOrUnder(state.staging_path)).empty();
  return UnmountView{
      .target_is_published = !target.released,
      .has_other_users = state.Users().size() > (target.released ? 0U : 1U),
      .staged = staged,
      .stage_is_pinned = state.StageIsPinned(),
      .attached = state.attachment.Exists(),
      .attachment_is_pinned = state.attachment.record && state.attachment.record->tenure.pinned};
}

Result<void> TakeDown(VolumeJob& job, const AbsolutePath& path, bool is_whole_unmount) {
  const Target* target = job.state().FindTarget(path);
  if (target == nullptr) {
    if (!job.operation().dry_run) CSI_TRY(job.records().RemoveTarget(path, job.call()));
    return CheckNothingIsMountedAt(job.parts(), path);
  }
  CSI_TRY(CheckOwner(job, *target));
  const bool is_damaged = !target->record;
  const bool was_staged = job.state().staging.Exists();
  if (!target->released) CSI_TRY(UnpublishStep(job, path));
  if (is_whole_unmount) {
    // In a dry run the target is still there, and the plan allows for that.
    for (const Step step : PlanUnmount(CSI_TRY(ViewForUnmount(job, *target)))) {
      if (step == Step::kUnpublish) continue;
      if (job.operation().dry_run) {
        job.outcome().steps.push_back(step);
      } else {
        CSI_TRY(step == Step::kUnstage ? UnstageStep(job) : DetachStep(job));
      }
    }
  }
  if (job.operation().dry_run || !is_whole_unmount) return {};
  // A crash may have come between the staging record's removal and its directory's.
  const VolumeState& state = job.state();
  if (!was_staged && state.Users().empty()) {
    std::ignore = job.parts().root.disk().RemoveEmptyDirectory(state.staging_path.Parent());
  }
  // Tidy finds a claim by the path in the record, which a damaged one cannot give.
  return is_damaged ? job.records().RemoveTarget(path, job.call()) : Result<void>();
}

Result<Outcome> RunUnmount(const MounterParts& parts, const AbsolutePath& target,
                           const Operation& operation, std::optional<VolumeKey> key,
                           bool is_whole_unmount) {
  CSI_TRY(parts.root.CheckFormat());
  const bool follows_claim = !key;
  while (true) {
    if (follows_claim) key = CSI_TRY(VolumeOfTarget(parts.root, target));
    if (!key) {
      CSI_TRY(CheckNothingIsMountedAt(parts, target));
      // A crash may have come between a claim and the directory that holds it.
      if (!operation.dry_run) RemoveEmptyClaimDirectory(parts.root, target);
      return Outcome();
    }
    LockedVolume records = CSI_TRY(OpenRecords(parts, operation, *key));
    // While we waited, the path may have been given back and taken by another volume.
    const bool is_gone = records.state().FindTarget(target) == nullptr;
    if (is_gone && CSI_TRY(VolumeOfTarget(parts.root, target)) != key) {
      if (follows_claim) continue;
      return Outcome();
    }
    VolumeJob job(parts, operation, std::move(records), std::nullopt);
    auto outcome = job.Finish(TakeDown(job, target, is_whole_unmount));
    if (outcome || !job.HasName()) return outcome;
    return outcome.error().While("volume " + DisplayName(job.volume()));
  }
}

Result<Outcome> RunUnstagePath(const MounterParts& parts, const AbsolutePath& staging,
                               const VolumeKey& place, const Operation& operation) {
  if (CSI_TRY(HasNoTrace(parts.root, place))) return Outcome{.staging_path = staging};
  while (true) {
    // The record says whose lock to take, and only under that lock can the record be trusted.
    const auto named = ReadStagingRecord(parts.root.disk(), RecordBeside(staging)).record;
    const VolumeKey key = named ? CSI_TRY(VolumeKey::Of(*named)) : place;
    LockedVolume records = CSI_TRY(OpenRecords(parts, operation, key, staging));
    if (records.state().staging.record != named) continue;
    if (key != place && !CSI_TRY(ReadVolume(parts.root, place, staging)).Users().empty()) {
      return Refused("its record names {}, but the directory is another volume's, which is in use",
                     DisplayName(named.value()))
          .WithHint("correct the record");
    }
    VolumeJob job(parts, operation, std::move(records), named);
    return job.Finish(UnstageStep(job));
  }
}

Result<Outcome> Naming(std::string_view action, const AbsolutePath& path, Result<Outcome> outcome) {
  if (outcome) return outcome;
  return outcome.error().While(fmt::format("{} {}", action, path));
}

}  // namespace

Result<Outcome> Mounter::Unmount(const AbsolutePath& target, const Operation& operation,
                                 const std::optional<VolumeKey>& volume) const {
  return Naming("unmounting", target,
                RunUnmount(parts_, target, operation, volume, /*is_whole_unmount=*/true));
}

Result<Outcome> Mounter::Unpublish(const AbsolutePath& target, const Operation& operation) const {
  return Naming("unpublishing", target,
                RunUnmount(parts_, target, operation, std::nullopt, /*is_whole_unmount=*/false));
}

Result<Outcome> Mounter::UnstagePath(const AbsolutePath& staging_path,
                                     const Operation& operation) const {
  const Layout& layout = parts_.root.layout();
  const auto place = layout.KeyOfStagingPath(staging_path);
  if (!place) {
    return Usage("{} is not a staging path of the root {}", staging_path, layout.root())
        .WithHint(fmt::format("one looks like {}/<driver>/<hash>/{}; see also --root",
                              layout.CsiStaging(), kStagingName));
  }
  return Naming("unstaging", staging_path, RunUnstagePath(parts_, staging_path, *place, operation));
}

Result<Outcome> Mounter::Unstage(const VolumeId& volume, const Operation& operation) const {
  const VolumeKey key = CSI_TRY(VolumeKey::Of(volume));
  if (CSI_TRY(HasNoTrace(parts_.root, key))) return Outcome{.volume = volume};
  Outcome outcome = CSI_TRY(RunJob(parts_, operation, "unstaging", volume, UnstageStep));
  // Kubelet's older layout can hold further stages of the same volume.
  if (!operation.dry_run && !outcome.steps.empty()) {
    const VolumeState left = CSI_TRY(ReadVolume(parts_.root, key));
    const bool is_legacy = left.staging_path != parts_.root.layout().StagingPath(key);
    if (is_legacy) return Unstage(volume, operation);
  }
  return outcome;
}

Result<Outcome> Mounter::Detach(const VolumeId& volume, const Operation& operation) const {
  const VolumeKey key = CSI_TRY(VolumeKey::Of(volume));
  if (CSI_TRY(HasNoTrace(parts_.root, key))) return Outcome{.volume = volume};
  return RunJob(parts_, operation, "detaching", volume, DetachStep);
}

}  // namespace csi_shim
