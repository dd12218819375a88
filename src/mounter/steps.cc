#include "mounter/steps.h"

#include <algorithm>

#include "base/check.h"
#include "base/text.h"
#include "kernel_view/holders.h"
#include "kernel_view/mount_flags.h"
#include "kernel_view/namespaces.h"
#include "model/options.h"
#include "mounter/confirmation.h"
#include "mounter/observe.h"
#include "mounter/sealing.h"

namespace csi_shim {
namespace {

// Writes the resolved options, and starts a new stage's record afresh.
Result<void> SaveSettings(Job& job) {
  const VolumeState& state = job.state();
  const Goal& goal = job.goal();
  VolumeRecord record = {.ownership = {goal.owner}};
  if (state.own.record && state.IsRecordedInUse()) {
    record = *state.own.record;
  } else if (state.staging.Exists()) {
    record.ownership = Ownership();  // A kubelet's.
  }
  record.settings = job.driver().settings();
  if (goal.kind == Goal::Kind::kStage) record.ownership = {goal.owner, true};
  // It says that a confirmation is of a real call. A skipped stage gets it when it is sent.
  if (!record.staging_mount && state.stage != Phase::kSkipped &&
      CSI_TRY(job.driver().FindDriver())->traits().stages) {
    record.staging_mount.emplace();
  }
  return job.records().SaveRecord(record);
}

Result<void> RecordRequest(Job& job) {
  const Goal& goal = job.goal();
  if (!goal.HasTarget()) return SaveSettings(job);
  if (const Target* known = job.state().FindUser(goal.target)) {
    // Whoever wrote an unsent record may have died short of syncing it.
    if (known->phase == Phase::kUnsent) CSI_TRY(job.records().Sync());
    CSI_TRY(job.records().UpdateTarget(goal.target, [&](TargetRecord& record) {
      record.options.publish_secrets_path = job.PublishSecretsPath();
    }));
    return SaveSettings(job);
  }
  const Target* released = job.state().FindTarget(goal.target);
  TargetRecord record = {job.driver().volume(), goal.target, goal.owner,
                         job.request().target_options};
  record.options.seal = goal.seal;
  // Its first publish is made over the seal, so this saves a write.
  if (goal.is_declared) record.publishes_unsealed = false;
  record.republished =
      released != nullptr && released->record ? released->record->republished : false;
  // The claim comes first, since it is how an unmount finds all else.
  const auto claim = CSI_TRY(job.records().ClaimTarget(goal.target, job.call()));
  CSI_TRY(SaveSettings(job));
  return job.records().SaveTarget(*claim, record);
}

Result<void> RemoveStaging(Job& job) {
  Result<bool> is_gone = job.records().RemoveStaging();
  if (!is_gone && UnsealBareStaging(job)) is_gone = job.records().RemoveStaging();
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

// A driver's error rarely says who keeps a mount busy.
Error WithHolders(const Job& job, const AbsolutePath& path, Error error) {
  const Kernel kernel = job.parts().kernel();
  const auto mount = kernel.mounts.Find(path);
  if (error.code == ErrorCode::kRetry || !mount || !*mount) return error;
  const auto scan = job.parts().ScanNode();
  const HolderNames holders = scan ? NamesOf(WhatKeepsBusy(**scan, path)) : HolderNames();
  if (!holders.empty()) error.message += "; " + ListHolders(holders);
  return error;
}

Result<MountState> StateAt(const Job& job, const AbsolutePath& path) {
  const VolumeState& state = job.state();
  return path == state.staging_path
             ? StateOfStaging(job.parts(), state)
             : StateOfTarget(job.parts(), state, path, state.FindTarget(path));
}

}  // namespace

Result<void> Take(Job& job, const Decision& decision) {
  switch (decision.step) {
    case Step::kAttach:
      return TakeAttach(job);
    case Step::kStage:
      return TakeStage(job);
    case Step::kPublish:
      return TakePublish(job);
    case Step::kUnpublish:
      return TakeUnpublish(job, decision.path);
    case Step::kUnstage:
      return TakeUnstage(job);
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
    case Step::kRemoveStaging:
      return RemoveStaging(job);
    case Step::kRemoveAttachment:
      return job.records().RemoveAttachment();
    default:
      CSI_CHECK(decision.step == Step::kForgetTarget);
      CSI_TRY(RemoveSealOfWithdrawn(job));
      return job.records().RemoveTarget(decision.path, job.call());
  }
}

Error LeftUncertain(const Job& job, const Error& error) {
  const Goal& goal = job.goal();
  const Error uncertain = error.As(ErrorCode::kRetry);
  if (!goal.IsForward()) {
    return uncertain.WithHint(
        "the record stays, uncertain: repeat this, or force it if the volume is gone for good",
        {.option = "force"});
  }
  if (goal.is_declared) return uncertain.WithHint("");
  return uncertain.WithHint(
      "the driver may have acted, so the record stays, uncertain: repeat this to finish, or undo "
      "it",
      {.operation = goal.HasTarget()                  ? "umount"
                    : goal.kind == Goal::Kind::kStage ? "unstage"
                                                      : "detach",
       .volume = job.volume(),
       .subject = goal.HasTarget() ? goal.target.str() : ""});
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

Result<void> PeelMounts(Job& job, const AbsolutePath& path,
                        const std::function<Result<void>()>& reverse_call) {
  const MountTable& mounts = job.parts().mounts;
  const bool had_lost_device = CSI_TRY(HasLostDevice(job.parts(), job.state()));
  for (std::size_t before = CSI_TRY(mounts.AtOrUnder(path)).size();;) {
    if (const auto undone = reverse_call(); !undone) {
      return LeftUncertain(job, WithHolders(job, path, undone.error()));
    }
    const MountList left = CSI_TRY(mounts.AtOrUnder(path));
    if (left.empty()) break;
    if (left.size() >= before || CSI_TRY(StateAt(job, path)) == MountState::kForeign) {
      const Error error =
          Failed("the driver answered OK, but {} is still mounted", left.back().mount_point);
      return WithHolders(job, path, error)
          .As(ErrorCode::kRetry)
          .WithHint("the volume stays in use; see the driver's log, then repeat this");
    }
    before = left.size();
  }
  // A device that the driver has just given up is not one that the volume has lost.
  if (!had_lost_device) ForgetVanishedDevices(job);
  return {};
}

}  // namespace csi_shim
