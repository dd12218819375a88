#include "base/check.h"
#include "mounter/confirmation.h"
#include "mounter/observe.h"
#include "mounter/steps.h"
#include "mounter/volume_call.h"

namespace csi_shim {
namespace {

AttachmentBody AttachmentToRecord(Job& job, const std::string& node_id) {
  const Goal& goal = job.goal();
  const bool is_by_name = goal.kind == Goal::Kind::kAttach;
  AttachmentBody body = job.state().attachment.body.value_or(
      AttachmentBody{.ownership = {goal.owner, job.state().AttachmentIsPinned()},
                     .read_only = is_by_name && goal.read_only});
  body.node_id = node_id;
  body.settings = job.driver().settings();
  if (is_by_name) body.ownership = {goal.owner, true};
  return body;
}

// A context that we cannot store fails the call, as a reply that we cannot decode would.
Result<void> SavePublishContext(Job& job, const StringMap& context) {
  const VolumeState& state = job.state();
  const StringMap earlier = state.attachment.publish_context;
  if (context == earlier) return {};
  if (state.stage.phase == Phase::kDone)
    job.Note("its publish context changed while it was staged");
  const auto set_to = [&](const StringMap& value) {
    return job.records().Update(state.attachment,
                                [&](Progress& progress) { progress.publish_context = value; });
  };
  const Result<void> saved = set_to(context);
  if (saved) return {};
  std::ignore = set_to(earlier);
  return saved.error().As(ErrorCode::kFailed);
}

Result<bool> ConfirmAttach(Job& job) {
  const VolumeState& state = job.state();
  if (!CSI_TRY(HasLostDevice(job.parts(), state))) return true;
  // The stage was one of the disk that is gone.
  if (state.stage.phase == Phase::kDone)
    CSI_TRY(job.records().SetPhase(state.stage, Phase::kUncertain));
  ForgetVanishedDevices(job);
  return true;
}

}  // namespace

Result<void> TakeAttach(Job& job) {
  DriverSession& driver = job.driver();
  Attacher* attacher = CSI_TRY(driver.FindAttacher());
  const AttachmentBody body = AttachmentToRecord(job, CSI_TRY(attacher->ThisNode(job.call())).id);
  VolumeRequest request = CSI_TRY(driver.BuildRequest(SecretsUse::kController));
  request.read_only = body.read_only;
  const auto prepare = [&] {
    Result<void> saved = job.records().SaveAttachment(body);
    job.UnlockAttachments();
    return saved;
  };
  const auto send = [&](const Call& call) -> Result<void> {
    const StringMap context = CSI_TRY(attacher->Attach(request, body.node_id, call));
    return SavePublishContext(job, MaskSecrets(context, request.secrets));
  };
  return TakeCall(job, {.step = Step::kAttach,
                        .record = job.state().attachment,
                        .prepare = prepare,
                        .send = send,
                        .confirm = [&] { return ConfirmAttach(job); }});
}

Result<void> TakeDetach(Job& job) {
  CSI_CHECK(!job.state().IsRecordedInUse());
  DriverSession& driver = job.driver();
  const std::string node_id = job.state().attachment.body.value().node_id;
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
  return TakeCall(
      job, {.step = Step::kDetach, .record = job.state().attachment, .send = [&](const Call& call) {
              return attacher->Detach(driver.volume(), node_id, *secrets, call);
            }});
}

}  // namespace csi_shim
