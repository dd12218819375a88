#include <tuple>

#include "base/check.h"
#include "base/text.h"
#include "mounter/confirmation.h"
#include "mounter/observe.h"
#include "mounter/steps.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

// Counting and recording are one step under the driver's lock, so that two volumes cannot both
// take the last place.
Result<void> RecordWithinLimit(Job& job, const AttachmentRecord& record, std::int64_t limit) {
  if (limit <= 0 || job.state().attachment.Exists()) return job.records().SaveAttachment(record);
  StateRoot& root = job.parts().root;
  const auto lock = CSI_TRY(root.Lock("attachments " + record.settings.volume.driver, job.call()));
  if (CSI_TRY(CountAttachments(root, job.state().key)) >= static_cast<std::size_t>(limit)) {
    return Refused("this node has reached the driver's attach limit of {}", limit)
        .WithHint("detach another volume first");
  }
  return job.records().SaveAttachment(record);
}

// Only a person knows whether this host was renamed, or is a copy of one that still uses the disk.
Error AttachedUnderAnotherId(const Job& job, std::string_view recorded, std::string_view now) {
  const Error error =
      Refused("it is recorded as attached to node {}, and the driver now calls this node {}",
              recorded, now);
  const std::string advice =
      fmt::format("unless {} is another host that uses it, give it back", recorded);
  for (const Target* user : job.state().Users()) {
    if (!user->record || (!MayHaveActed(user->phase) && user->record->path == job.goal().target))
      continue;
    if (user->record->owner != kManualOwner) {
      return error.WithHint(fmt::format("{}: owner {} must withdraw {}, and ask for it again",
                                        advice, Quoted(user->record->owner), user->record->path));
    }
    return error.WithHint(
        advice,
        {.operation = "umount", .volume = job.volume(), .subject = user->record->path.str()});
  }
  return error.WithHint(advice, {.operation = job.state().staging.Exists() ? "unstage" : "detach",
                                 .volume = job.volume()});
}

Result<AttachmentRecord> AttachmentToRecord(Job& job, const std::string& node_id) {
  const Goal& goal = job.goal();
  const bool is_by_name = goal.kind == Goal::Kind::kAttach;
  AttachmentRecord record = job.state().attachment.record.value_or(
      AttachmentRecord{.ownership = {goal.owner, job.state().AttachmentIsPinned()},
                       .read_only = is_by_name && goal.read_only});
  // The built-in driver's volumes are files of this host, whatever the host is called.
  if (record.node_id.empty() || job.driver().volume().driver == kLoopDriverName)
    record.node_id = node_id;
  if (record.node_id != node_id) return AttachedUnderAnotherId(job, record.node_id, node_id);
  record.settings = job.driver().settings();
  if (is_by_name) record.ownership = {goal.owner, true};
  return record;
}

Result<void> SavePublishContext(Job& job, StringMap context) {
  if (context == job.state().attachment.record.value().publish_context) return {};
  if (job.state().stage == Phase::kDone)
    job.Note("its publish context changed while it was staged");
  const auto saved = job.records().NotePublishContext(std::move(context));
  return saved ? saved : saved.error().As(ErrorCode::kFailed);
}

Result<void> ConfirmAttach(Job& job) {
  if (CSI_TRY(HasLostDevice(job.parts(), job.state()))) {
    // The stage was one of the disk that is gone.
    if (job.state().stage == Phase::kDone) CSI_TRY(job.records().SetStagePhase(Phase::kUncertain));
    ForgetVanishedDevices(job);
  }
  return job.records().SetAttachPhase(Phase::kDone);
}

}  // namespace

Result<void> TakeAttach(Job& job) {
  DriverSession& driver = job.driver();
  Attacher* attacher = CSI_TRY(driver.FindAttacher());
  const NodeInfo node = CSI_TRY(attacher->ThisNode(job.call()));
  const AttachmentRecord record = CSI_TRY(AttachmentToRecord(job, node.id));
  VolumeRequest request = CSI_TRY(driver.BuildRequest(SecretsUse::kController));
  request.read_only = record.read_only;
  const bool is_first = !MayHaveActed(job.state().attach);
  CSI_TRY(RecordWithinLimit(job, record, node.max_volumes));

  const auto context = driver.Send(
      "attach", [&](const Call& call) { return attacher->Attach(request, node.id, call); });
  const Result<void> attached =
      context ? SavePublishContext(job, MaskSecrets(*context, request.secrets)) : context.error();
  if (attached) {
    const auto confirmed = ConfirmAttach(job);
    return confirmed ? confirmed : LeftUncertain(job, confirmed.error());
  }
  const Aftermath aftermath = AfterFailedCall(attached.error(), is_first, /*is_mounted=*/false);
  std::ignore = job.records().SetAttachPhase(aftermath.phase);
  // No detach can follow while the volume is in use.
  const bool stays = MayHaveActed(aftermath.phase) && job.state().IsRecordedInUse();
  return aftermath.is_final && !stays ? attached : LeftUncertain(job, attached.error());
}

Result<void> TakeDetach(Job& job) {
  CSI_CHECK(!job.state().IsRecordedInUse());
  DriverSession& driver = job.driver();
  const std::string node_id = job.state().attachment.record.value().node_id;
  const auto secrets = driver.ReadSecrets(SecretsUse::kController);
  if (!secrets) {
    return secrets.error()
        .As(ErrorCode::kRetry)
        .WithHint("it stays attached; restore the secrets or name them, then repeat",
                  {.option = "secrets"});
  }
  Attacher* attacher = CSI_TRY(driver.FindAttacher());
  if (attacher == nullptr) {
    return Retry("it is attached, but the driver's socket does not offer to detach")
        .WithHint("name the controller's socket", {.option = "controllerEndpoint"});
  }
  CSI_TRY(job.records().SetAttachPhase(Phase::kUncertain));
  const auto detached = driver.Send("detach", [&](const Call& call) {
    return attacher->Detach(driver.volume(), node_id, *secrets, call);
  });
  if (!detached) return LeftUncertain(job, detached.error());
  return job.records().SetAttachPhase(Phase::kUndone);
}

}  // namespace csi_shim
