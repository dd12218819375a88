// What a controller says of one volume, and of its room.
#include <algorithm>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

using Validation = csi::v1::ValidateVolumeCapabilitiesResponse;

Verdict ValidatesItsOwnUse(Trial& trial, bool must_confirm) {
  Subject subject = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
  const Reply reply = trial.Send(Rpc::kValidate, subject);
  CSI_TRY(ExpectOk(reply));
  const auto& answer = reply.As<Validation>();
  if (!answer.has_confirmed()) {
    return must_confirm ? Verdict::Fail("a confirmation",
                                        "there is none: " + trial.session().Show(answer.message()))
                        : Verdict();
  }
  const auto is_ours = [&](const csi::v1::VolumeCapability& one) {
    return one.has_block() == subject.request.block &&
           one.access_mode().mode() == static_cast<int>(subject.request.access_mode);
  };
  if (std::ranges::any_of(answer.confirmed().volume_capabilities(), is_ours)) return {};
  return Verdict::Fail("a confirmation of the capability that was sent", "it does not have that")
      .PreventedBy("validate.succeeds");
}

Verdict ConfirmsOnlyWhatWorks(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
  subject.request.block = !subject.request.block;
  const Reply reply = trial.Send(Rpc::kValidate, subject);
  if (!reply.ok() || !reply.As<Validation>().has_confirmed()) return {};
  return DoSteps(trial, Rpc::kAttach, Rpc::kPublish, subject)
      .When("with the other access type, which it confirmed,");
}

Verdict DescribesAVolume(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoSteps(trial, Rpc::kCreate, Rpc::kAttach, subject));
  const Reply reply = trial.Send(Rpc::kGetVolume, subject);
  CSI_TRY(ExpectOk(reply));
  const auto& answer = reply.As<csi::v1::ControllerGetVolumeResponse>();
  if (answer.volume().volume_id() != subject.id() || !answer.has_status()) {
    return Verdict::Fail("the volume's id and a status", "one is missing or wrong");
  }
  if (trial.abilities().Has("the controller's VOLUME_CONDITION") &&
      !answer.status().has_volume_condition()) {
    return Verdict::Fail("a condition", "the reply has none");
  }
  // It may name a node too many, and none too few.
  if (!Takes(trial, Rpc::kAttach) || !trial.abilities().Has("LIST_VOLUMES_PUBLISHED_NODES") ||
      std::ranges::count(answer.status().published_node_ids(), subject.node_id) > 0)
    return {};
  return Verdict::Fail("this node among the published ones", "it is missing");
}

Verdict ReportsCapacity(Trial& trial) {
  Subject bare = {.omitted_field = "volume_capabilities"};
  for (const Subject& subject : {bare, NewSubject(trial)}) {
    const Reply reply = trial.Send(Rpc::kCapacity, subject);
    CSI_TRY(ExpectOk(reply));
    const auto& room = reply.As<csi::v1::GetCapacityResponse>();
    if (std::min({room.available_capacity(), room.minimum_volume_size().value(),
                  room.maximum_volume_size().value()}) < 0) {
      return Verdict::Fail("sizes that are not negative", "it gives " + room.ShortDebugString());
    }
  }
  return {};
}

// Kubernetes schedules by the largest volume if the driver gives that, and else by its room.
Verdict HasTheRoomThatItUses(Trial& trial) {
  Subject subject = NewSubject(trial);
  const Reply reply = trial.Send(Rpc::kCapacity, subject);
  CSI_TRY(ExpectOk(reply));
  const auto& room = reply.As<csi::v1::GetCapacityResponse>();
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
  const std::int64_t largest = room.has_maximum_volume_size() ? room.maximum_volume_size().value()
                                                              : room.available_capacity();
  if (largest >= subject.bytes) return {};
  return Verdict::Fail(fmt::format("room for the {} bytes that it then made", subject.bytes),
                       fmt::format("it gave {}", largest))
      .SameFaultAs("capacity.succeeds");
}

}  // namespace

Checks DescribingChecks() {
  return {
      {.id = "validate.succeeds",
       .section = "ValidateVolumeCapabilities",
       .rule = "A volume can be validated, and a confirmation repeats the capability.",
       .needs = NeedsOfStep(Rpc::kValidate),
       .run = [](Trial& trial) { return ValidatesItsOwnUse(trial, false); }},
      {.id = "validate.confirms",
       .level = Level::kShould,
       .section = "ValidateVolumeCapabilities",
       .rule = "The capability that a volume was created for is confirmed.",
       .needs = NeedsOfStep(Rpc::kValidate),
       .run = [](Trial& trial) { return ValidatesItsOwnUse(trial, true); }},
      {.id = "validate.truthful",
       .level = Level::kShould,
       .section = "ValidateVolumeCapabilities",
       .rule = "If the other access type is confirmed, it works.",
       .needs = NeedsOfCall(Rpc::kValidate, {needs::kOwnVolume}),
       .run = ConfirmsOnlyWhatWorks,
       .same_fault_as = {"block.device"}},
      {.id = "get-volume.agrees",
       .section = "ControllerGetVolume",
       .rule =
           "It gives the volume, and its condition and published nodes if the driver lists those.",
       .needs = NeedsOfStep(Rpc::kGetVolume),
       .run = DescribesAVolume},
      {.id = "capacity.succeeds",
       .section = "GetCapacity",
       .rule = "It answers with arguments and without, and gives no negative size.",
       .needs = NeedsOfCall(Rpc::kCapacity),
       .run = ReportsCapacity},
      {.id = "capacity.truthful",
       .level = Level::kShould,
       .section = "GetCapacity",
       .rule = "It shows room for a volume that the driver then makes.",
       .needs = NeedsOfCall(Rpc::kCapacity, {needs::kOwnVolume}),
       .run = HasTheRoomThatItUses},
  };
}

}  // namespace csi_shim::conformance
