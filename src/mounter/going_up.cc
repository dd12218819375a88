// Mounter's operations that bring a volume to a workload.
#include <algorithm>
#include <tuple>

#include "mounter/holders.h"
#include "mounter/kernel_checks.h"
#include "mounter/steps.h"
#include "mounter/target_checks.h"
#include "store/target_claims.h"
#include "volume/options.h"

namespace csi_shim {
namespace {

bool Includes(const std::vector<Step>& steps, Step step) {
  return std::ranges::find(steps, step) != steps.end();
}

// The users that the driver has heard of, apart from `asking`.
std::vector<const Target*> OtherPublishedUsers(const VolumeState& state, const Target* asking) {
  auto users = state.Users();
  std::erase_if(
      users, [&](const Target* user) { return user == asking || user->phase == Phase::kUnsent; });
  return users;
}

Result<MountView> ViewOfStage(VolumeJob& job, const Target* asking) {
  const VolumeState& state = job.state();
  MountView view = {.attach = state.attach, .stage = state.stage};
  view.staging = CSI_TRY(SightOfStaging(job.parts(), state, job.call()));
  view.others_depend_on_stage =
      (!job.operation().may_interrupt_others && !OtherPublishedUsers(state, asking).empty()) ||
      (state.StageIsPinned() && state.record->tenure.owner != job.operation().owner);
  return view;
}

// A stage or a publish passes on the attachment's context, which must be this boot's.
Result<void> CheckAttachmentIsCurrent(const VolumeJob& job) {
  const Phase attach = job.state().attach;
  if (attach == Phase::kAbsent || attach == Phase::kDone) return {};
  return Refused("its attachment is {}, so its device may be another's by now",
                 attach == Phase::kLapsed ? "from an earlier boot" : "not confirmed")
      .WithHint("first run: " + job.CommandFor("attach"));
}

// Undoes a damaged stage, keeping every record.
Result<void> ClearStageAndItsUsers(VolumeJob& job, const Target* asking) {
  for (const Target* user : OtherPublishedUsers(job.state(), asking)) {
    CSI_TRY(
        job.Take(Step::kUnpublish, [&] { return ClearTarget(job, user->record.value().path); }));
  }
  CSI_TRY(CheckNoForeignBind(job.parts(), job.state()));
  return job.Take(Step::kUnstage, [&] { return ClearStaging(job); });
}

Result<void> TakeMountStep(VolumeJob& job, Step step, const AbsolutePath& target) {
  switch (step) {
    case Step::kAttach:
      return AttachStep(job, /*pinned=*/false, /*read_only=*/false);
    case Step::kStage:
      return StageStep(job, /*pinned=*/false);
    case Step::kPublish:
      return PublishStep(job, target);
    case Step::kUnpublish:
      return job.Take(step, [&] { return ClearTarget(job, target); });
    case Step::kUnstage:
      return ClearStageAndItsUsers(job, job.state().FindTarget(target));
    case Step::kDetach:
      break;
  }
  return Failed("a mount has no step called {}", NameOf(step));
}

Result<std::vector<Step>> PlanForTarget(VolumeJob& job, const AbsolutePath& path, bool may_attach) {
  const Target* target = job.state().FindTarget(path);
  MountView view = CSI_TRY(ViewOfStage(job, target));
  if (target != nullptr && !target->released) {
    view.publish = target->phase;
    view.target = CSI_TRY(SightOfTarget(job.parts(), *target, job.call()));
  }
  if (may_attach && view.attach != Phase::kDone && job.settings().options.attach.value_or(true)) {
    view.needs_attachment = CSI_TRY(job.FindAttacher()) != nullptr;
  }
  if (!view.needs_attachment) CSI_TRY(CheckAttachmentIsCurrent(job));
  return PlanMount(view);
}

// Secrets that cannot be read are bad input, so find that out before anything is changed.
Result<void> ReadSecretsFor(VolumeJob& job, const std::vector<Step>& steps) {
  if (Includes(steps, Step::kAttach)) CSI_TRY(job.ReadSecrets(SecretsUse::kController));
  if (Includes(steps, Step::kStage)) CSI_TRY(job.ReadSecrets(SecretsUse::kStage));
  if (Includes(steps, Step::kPublish)) CSI_TRY(job.ReadSecrets(SecretsUse::kPublish));
  return {};
}

Result<void> RecordMount(VolumeJob& job, const MountRequest& request) {
  const Target* known = job.state().FindTarget(request.target);
  if (known != nullptr && !known->released) {
    // Whoever wrote an unsent record may have died short of syncing it.
    if (known->phase == Phase::kUnsent) CSI_TRY(job.records().Sync());
    return SaveSettings(job, /*pinned=*/false);
  }
  // The claim comes first, since it is how an unmount finds all else.
  const auto claim = CSI_TRY(job.records().ClaimTarget(request.target, job.call()));
  CSI_TRY(SaveSettings(job, /*pinned=*/false));
  return job.records().SaveTarget(
      *claim, {request.volume, request.target, job.operation().owner, request.target_options});
}

Result<void> RecordAndTakeSteps(VolumeJob& job, const MountRequest& request,
                                const std::vector<Step>& steps) {
  CSI_TRY(RecordMount(job, request));
  for (const Step step : steps) CSI_TRY(TakeMountStep(job, step, request.target));
  if (Includes(steps, Step::kStage)) FinishExpansion(job);
  return {};
}

// After a certain failure, undoes the steps that this mount took, and no others.
Result<void> RollBack(VolumeJob& job, const VolumeState& before, const AbsolutePath& path) {
  const Target* target = job.state().FindTarget(path);
  if (target != nullptr && !target->released && target->phase != Phase::kUnsent) return {};
  CSI_TRY(job.records().ReleaseTarget(path));
  const VolumeState& state = job.state();
  if (state.Users().empty()) {
    const bool took_stage = !before.staging.Exists() && state.staging.Exists();
    if (took_stage) CSI_TRY(UnstageStep(job));
    const bool took_attach = !before.attachment.Exists() && state.attachment.Exists();
    if (took_attach && !state.staging.Exists()) CSI_TRY(DetachStep(job));
  }
  if (before.record && state.staging.Exists() && before.record->settings != job.settings()) {
    VolumeRecord restored = state.record.value_or(*before.record);
    restored.settings = before.record->settings;
    std::ignore = job.records().SaveRecord(restored);
  }
  // If an earlier mount left steps, its record stays, so that an unmount can finish them.
  if (before.FindTarget(path) != nullptr) return {};
  return job.records().RemoveTarget(path, job.call());
}

Result<void> MountOrPublish(VolumeJob& job, const MountRequest& request, bool is_whole_mount) {
  if (!is_whole_mount && job.state().stage != Phase::kDone) {
    return Refused("it is not staged{}", job.state().staging.Exists() ? " for certain" : "")
        .WithHint("first run: " + job.CommandFor("stage"));
  }
  CSI_TRY(job.Settle(request.options));
  CSI_TRY(CheckTargetIsAvailable(job, request));
  const std::vector<Step> steps = CSI_TRY(PlanForTarget(job, request.target, is_whole_mount));
  CSI_TRY(ReadSecretsFor(job, steps));
  if (request.target.str().find_first_of(" \t\n") != std::string::npos) {
    job.outcome().notes.emplace_back(
        "the target's path has white space, which makes some drivers delete files on unpublish");
  }
  if (job.operation().dry_run) {
    job.outcome().steps = steps;
    return {};
  }

  const VolumeState before = job.state();
  const Result<void> mounted = RecordAndTakeSteps(job, request, steps);
  if (mounted) return {};
  const Error& error = mounted.error();
  const std::string umount = UmountCommand(request.target);
  if (error.code == ErrorCode::kRetry && job.state().FindTarget(request.target) != nullptr) {
    return error.WithHint("the records stay, uncertain: repeat this to finish, or undo it with: " +
                          umount);
  }
  if (const auto undone = RollBack(job, before, request.target); !undone) {
    return Retry("{}; undoing it: {}", error.message, undone.error().message)
        .WithHint("finish undoing it with: " + umount);
  }
  return error;
}

Result<Outcome> RunMount(const MounterParts& parts, const MountRequest& request,
                         const Operation& operation, bool is_whole_mount) {
  CSI_TRY(CheckOptions(request.options));
  CSI_TRY(CheckOptions(request.target_options));
  CSI_TRY(CheckTargetPath(parts.root.layout(), request.target));
  return RunJob(parts, operation, is_whole_mount ? "mounting" : "publishing", request.volume,
                [&](VolumeJob& job) { return MountOrPublish(job, request, is_whole_mount); });
}

Result<void> StageByName(VolumeJob& job, const VolumeOptions& options) {
  CSI_TRY(CheckAttachmentIsCurrent(job));
  CSI_TRY(job.Settle(options));
  CSI_TRY(job.ReadSecrets(SecretsUse::kStage));
  const MountView view = CSI_TRY(ViewOfStage(job, nullptr));
  const std::vector<Step> steps = CSI_TRY(PlanMount(view));
  if (Includes(steps, Step::kUnstage)) CSI_TRY(ClearStageAndItsUsers(job, nullptr));
  // Where the driver mounts nothing the kernel cannot vouch for the stage, so ask the driver again.
  const bool is_vouched_for = job.state().record && job.state().record->look;
  if (!Includes(steps, Step::kStage) && is_vouched_for) {
    return job.operation().dry_run ? Result<void>() : SaveSettings(job, /*pinned=*/true);
  }
  if (auto staged = StageStep(job, /*pinned=*/true); !staged) {
    const bool is_unattached = !job.state().attachment.Exists() && !options.publish_context;
    if (staged.error().code != ErrorCode::kFailed || !is_unattached) return staged;
    const auto attacher = job.FindAttacher();
    if (!attacher || *attacher == nullptr) return staged;
    return staged.error().WithHint("this driver attaches its volumes, so you may first need: " +
                                   job.CommandFor("attach"));
  }
  if (!job.operation().dry_run) FinishExpansion(job);
  return {};
}

}  // namespace

Result<Outcome> Mounter::Mount(const MountRequest& request, const Operation& operation) const {
  return RunMount(parts_, request, operation, /*is_whole_mount=*/true);
}

Result<Outcome> Mounter::Publish(const MountRequest& request, const Operation& operation) const {
  return RunMount(parts_, request, operation, /*is_whole_mount=*/false);
}

Result<Outcome> Mounter::Stage(const VolumeId& volume, const VolumeOptions& options,
                               const Operation& operation) const {
  CSI_TRY(CheckOptions(options));
  return RunJob(parts_, operation, "staging", volume,
                [&](VolumeJob& job) { return StageByName(job, options); });
}

Result<Outcome> Mounter::Attach(const VolumeId& volume, const VolumeOptions& options,
                                bool read_only, const Operation& operation) const {
  CSI_TRY(CheckOptions(options));
  return RunJob(parts_, operation, "attaching", volume, [&](VolumeJob& job) -> Result<void> {
    const auto& known = job.state().attachment.record;
    if (known && read_only && !known->read_only) {
      return Refused("--read-only conflicts with an earlier request: it is attached for writing");
    }
    CSI_TRY(job.Settle(options));
    if (options.attach == false) return {};
    if (CSI_TRY(job.FindAttacher()) != nullptr) return AttachStep(job, /*pinned=*/true, read_only);
    job.outcome().notes.emplace_back("this driver does not attach, so there was nothing to do");
    return {};
  });
}

}  // namespace csi_shim
