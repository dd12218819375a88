#include "mounter/steps.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

// Counting and recording are one step under the driver's lock, so that two volumes cannot both
// take the last place.
Result<void> RecordWithinLimit(VolumeJob& job, const AttachmentRecord& record, std::int64_t limit) {
  if (limit <= 0 || job.state().attachment.Exists()) return job.records().SaveAttachment(record);
  StateRoot& root = job.parts().root;
  const auto lock = CSI_TRY(root.Lock("attachments " + job.volume().driver, job.call()));
  if (CSI_TRY(CountAttachments(root, job.state().key)) >= static_cast<std::size_t>(limit)) {
    return Refused("this node has reached the driver's attach limit of {}", limit)
        .WithHint("detach another volume first");
  }
  return job.records().SaveAttachment(record);
}

Result<void> RunAttach(VolumeJob& job, bool pinned, bool read_only) {
  Attacher* attacher = CSI_TRY(job.FindAttacher());
  const NodeInfo node = CSI_TRY(attacher->ThisNode(job.call()));
  VolumeRequest request = CSI_TRY(job.BuildRequest(SecretsUse::kController));
  const bool is_first = !job.state().attachment.Exists();

  AttachmentRecord record = job.state().attachment.record.value_or(AttachmentRecord{
      .tenure = {job.operation().owner}, .node_id = node.id, .read_only = read_only});
  if (record.node_id.empty()) record.node_id = node.id;
  if (record.node_id != node.id) {
    return Refused("it is recorded as attached to node {}, and the driver now calls this node {}",
                   record.node_id, node.id)
        .WithHint("unmount it, or run: " + job.CommandFor("detach"));
  }
  record.settings = job.settings();
  if (pinned) record.tenure = {job.operation().owner, true};
  request.read_only = record.read_only;
  CSI_TRY(RecordWithinLimit(job, record, node.max_volumes));

  const auto context = attacher->Attach(request, node.id, job.call());
  if (!context && is_first && context.error().code != ErrorCode::kRetry) {
    const Error error = job.Redact(context.error());
    CSI_TRY(job.records().RemoveAttachment());
    return error;
  }
  if (!context) return LeftUncertain(job, context.error(), job.CommandFor("detach"));

  const StringMap earlier = std::exchange(record.publish_context, Seal(*context, request.secrets));
  if (earlier != record.publish_context) {
    if (job.state().stage == Phase::kDone) {
      job.outcome().notes.emplace_back("its publish context changed while it was staged");
    }
    const auto saved = job.records().SaveAttachment(record);
    if (!saved) return LeftUncertain(job, saved.error(), job.CommandFor("detach"));
  }
  const auto confirmed = job.records().SetAttachPhase(Phase::kDone);
  return confirmed ? confirmed : LeftUncertain(job, confirmed.error(), job.CommandFor("detach"));
}

Result<Secrets> ReadDetachSecrets(VolumeJob& job) {
  auto secrets = job.ReadSecrets(SecretsUse::kController);
  if (secrets) return secrets;
  return secrets.error()
      .As(ErrorCode::kRetry)
      .WithHint("it stays attached; restore the secrets or name them with --secrets, then repeat");
}

Result<void> CallDetach(VolumeJob& job) {
  const Stored<AttachmentRecord>& stored = job.state().attachment;
  // To a driver an empty node id means every node.
  if (!stored.record || stored.record->node_id.empty()) {
    return Refused("its attachment record is unreadable: {}",
                   stored.record ? "it has no node id" : stored.damage)
        .WithHint(fmt::format("write it anew with: {}", job.CommandFor("attach")));
  }
  const Secrets secrets = CSI_TRY(ReadDetachSecrets(job));
  Attacher* attacher = CSI_TRY(job.FindAttacher());
  if (attacher == nullptr) {
    return Retry("it is attached, but the driver's socket does not offer to detach")
        .WithHint("name the controller's socket with --controller-endpoint");
  }
  CSI_TRY(job.records().SetAttachPhase(Phase::kUncertain));
  const auto detached = attacher->Detach(job.volume(), stored.record->node_id, secrets, job.call());
  if (!detached) return ReverseCallFailed(job, detached.error());
  return {};
}

}  // namespace

Result<void> AttachStep(VolumeJob& job, bool pinned, bool read_only) {
  return job.Take(Step::kAttach, [&] { return RunAttach(job, pinned, read_only); });
}

Result<void> DetachStep(VolumeJob& job) {
  CSI_TRY(CheckNotInUse(job));
  if (!job.state().attachment.Exists()) return {};
  return job.Take(Step::kDetach, [&]() -> Result<void> {
    CSI_TRY(CallOrForce(job, [&] { return CallDetach(job); }, [] { return Result<void>(); }));
    return job.records().RemoveAttachment();
  });
}

}  // namespace csi_shim
