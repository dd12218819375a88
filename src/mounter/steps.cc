#include "mounter/steps.h"

#include <algorithm>

#include "base/check.h"
#include "base/text.h"
#include "kernel_view/mount_flags.h"
#include "kernel_view/namespaces.h"
#include "model/options.h"
#include "mounter/sealing.h"

namespace csi_shim {
namespace {

// With the resolved options.
StageBody StageToRecord(Job& job) {
  const VolumeState& state = job.state();
  const Goal& goal = job.goal();
  StageBody stage = {job.driver().settings(), {goal.owner}};
  if (goal.kind == Goal::Kind::kStage) {
    stage.ownership.pinned = true;
  } else if (state.stage.body && state.IsRecordedInUse()) {
    stage.ownership = state.stage.body->ownership;
  } else if (state.vol_data.Exists()) {
    stage.ownership = Ownership();  // A kubelet's.
  }
  return stage;
}

Result<void> RecordRequest(Job& job) {
  const Goal& goal = job.goal();
  LockedVolume& records = job.records();
  records.ConvertIfPossible();
  if (!goal.HasTarget()) return records.SaveStage(StageToRecord(job));
  if (const Target* known = job.state().FindUser(goal.target)) {
    TargetBody target = known->body.value();
    target.options.publish_secrets_path = job.PublishSecretsPath();
    CSI_TRY(records.SaveTarget(target));
    return records.SaveStage(StageToRecord(job));
  }
  TargetBody target = {job.driver().volume(), goal.target, goal.owner,
                       job.request().target_options};
  target.options.seal = goal.seal;
  return records.AddTarget(target, StageToRecord(job), job.call());
}

Result<void> RemoveVolData(Job& job) {
  Result<bool> is_gone = job.records().RemoveVolData();
  if (!is_gone && UnsealBareStaging(job)) is_gone = job.records().RemoveVolData();
  if (!CSI_TRY(is_gone)) {
    job.Note(fmt::format("kept the files that the driver left in {}",
                         job.state().staging_path.Parent()));
  }
  if (job.parts().hooks.on_free && job.volume()) {
    job.parts().hooks.on_free(*job.volume(), job.state());
  }
  return {};
}

// The volume works at its old size, so a failure is only a note, and only that of the last try.
Result<void> Grow(Job& job) {
  const auto grown = GrowFilesystem(job, job.state().pending_size.value());
  const Target* user = job.goal().HasTarget() ? job.state().FindUser(job.goal().target) : nullptr;
  if ((grown && *grown) || (user != nullptr && user->phase != Phase::kDone)) return {};
  job.Note("its filesystem is yet to grow: " +
           (grown ? "the driver refuses while it is staged" : grown.error().message));
  return {};
}

bool ExpectsToWrite(Job& job) {
  const VolumeOptions& options = job.driver().settings().options;
  const AccessMode mode = ToCsiMode(options.access_mode, /*driver_has_multi_writer=*/false);
  const std::string flags = Join(options.mount_flags.value_or(std::vector<std::string>()), ",");
  return !job.goal().read_only && mode != AccessMode::kSingleNodeReaderOnly &&
         mode != AccessMode::kMultiNodeReaderOnly &&
         std::ranges::count(Split(flags, ','), "ro") == 0;
}

}  // namespace

Result<void> Take(Job& job, const Decision& decision) {
  switch (decision.step) {
    case Step::kAttach:
      return TakeAttach(job);
    case Step::kStage:
      return TakeStage(job);
    case Step::kPublish:
      return TakePublish(job, decision);
    case Step::kUnpublish:
      return TakeUnpublish(job, decision);
    case Step::kUnstage:
      return TakeUnstage(job, decision);
    case Step::kDetach:
      return TakeDetach(job);
    case Step::kGrow:
      return Grow(job);
    case Step::kRecordRequest:
      return RecordRequest(job);
    case Step::kSeal:
      return TakeSeal(job);
    case Step::kReleaseTarget:
      return ReleaseTarget(job, decision.path);
    case Step::kRemoveVolData:
      return RemoveVolData(job);
    case Step::kRemoveAttachment:
      return job.records().RemoveAttachment();
    default:
      CSI_CHECK(decision.step == Step::kForgetTarget);
      CSI_TRY(RemoveSealOfWithdrawn(job));
      return job.records().RemoveTarget(decision.path, job.call());
  }
}

void NoteSurprises(Job& job, const AbsolutePath& path, const Occupant& occupant) {
  if (occupant && occupant.IsReadOnly() && ExpectsToWrite(job)) {
    job.Note(fmt::format("the driver made {} read-only, although it was asked for writing", path));
  }
  const auto& flags = job.driver().settings().options.mount_flags;
  if (const auto missing = occupant.mount && !occupant.raw && flags
                               ? FlagsNotShown(*occupant.mount, *flags)
                               : std::vector<std::string>();
      !missing.empty()) {
    job.Note(fmt::format("the driver did not apply {} to {}", Join(missing, " and "), path));
  }
  const Kernel kernel = job.parts().kernel();
  const auto carrier =
      occupant.mount ? kernel.mounts.ParentOf(*occupant.mount) : std::optional<MountEntry>();
  const auto warning =
      carrier && *carrier ? FindOneWayPropagation(kernel, **carrier) : std::nullopt;
  if (warning &&
      kernel.host.NamespaceOfDriver(job.driver().endpoint()) == kernel.mounts.OwnNamespace())
    job.Note(*warning);
}

}  // namespace csi_shim
