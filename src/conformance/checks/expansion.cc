// Volumes grow, and never shrink.
#include <algorithm>

#include "base/units.h"
#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

Verdict ExpandOnce(Trial& trial, Subject& subject, bool offline) {
  bool on_node = true;
  if (Takes(trial, Rpc::kExpandStorage)) {
    offline |= trial.abilities().Has("OFFLINE");
    if (offline) CSI_TRY(DoSteps(trial, Rpc::kUnpublish, Rpc::kDetach, subject));
    const Reply reply = trial.Send(Rpc::kExpandStorage, subject);
    CSI_TRY(ExpectOk(reply));
    on_node = reply.As<csi::v1::ControllerExpandVolumeResponse>().node_expansion_required();
    if (offline) CSI_TRY(DoSteps(trial, Rpc::kAttach, Rpc::kPublish, subject));
  }
  if (!on_node) return {};
  Verdict grown = Do(trial, Rpc::kExpandOnNode, subject);
  if (grown.code() != grpc::FAILED_PRECONDITION) return grown;
  // The driver cannot grow a filesystem that is in use, so it gets a new stage to do it in.
  CSI_TRY(DoSteps(trial, Rpc::kUnpublish, Rpc::kUnstage, subject));
  CSI_TRY(Do(trial, Rpc::kStage, subject));
  Subject staged = subject;
  staged.target = subject.staging.value_or(subject.target);
  if (subject.staging) grown = Do(trial, Rpc::kExpandOnNode, staged);
  if (grown.code() == grpc::FAILED_PRECONDITION) return Verdict::Skip(grown.seen());
  CSI_TRY(grown);
  return Do(trial, Rpc::kPublish, subject);
}

// Brings the volume up and doubles its size.
Verdict Expand(Trial& trial, Subject& subject, Measurement& before, bool offline) {
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  CSI_TRY(Measure(trial, subject, before));
  // The driver may have given more than was asked for. Much more is a disk that volumes share.
  constexpr std::int64_t kMostRounding = 4;
  const bool is_own_size = before.bytes.total / kMostRounding <= subject.bytes;
  const std::int64_t size =
      is_own_size ? std::max(subject.bytes, before.bytes.total) : subject.bytes;
  constexpr std::int64_t kMebibyte = 1 << 20;
  subject.bytes = (2 * size + kMebibyte - 1) / kMebibyte * kMebibyte;
  Verdict expanded = ExpandOnce(trial, subject, offline);
  return expanded.code() == grpc::OUT_OF_RANGE ? Verdict::Skip(expanded.seen()) : expanded;
}

Result<bool> SharesADisk(Trial& trial, const Subject& subject) {
  const auto mount = CSI_TRY(trial.session().mounts.Find(subject.target));
  return !subject.request.block && (!mount || !mount->root.IsRoot());
}

Verdict Grows(Trial& trial, bool offline) {
  Subject subject = NewSubject(trial);
  Measurement before;
  Measurement after;
  CSI_TRY(Expand(trial, subject, before, offline));
  CSI_TRY(ExpectMarker(trial, subject)
              .SameFaultAs("data.survives-unpublish")
              .SameFaultAs("data.survives-unstage")
              .SameFaultAs("data.survives-detach"));
  CSI_TRY(Measure(trial, subject, after));
  // A filesystem keeps some of its device for itself.
  if (after.bytes.total >= subject.bytes / 4 * 3) return {};
  if (CSI_TRY(SharesADisk(trial, subject))) {
    return Verdict::Skip("the volume is a directory on a shared disk, so its size does not show");
  }
  return Verdict::Fail(fmt::format("a size of about {}", FormatSize(subject.bytes)),
                       fmt::format("it was {} and is {}", FormatSize(before.bytes.total),
                                   FormatSize(after.bytes.total)));
}

Verdict ExpandsTwice(Trial& trial) {
  Subject subject = NewSubject(trial);
  Measurement before;
  CSI_TRY(Expand(trial, subject, before, /*offline=*/false));
  return ExpandOnce(trial, subject, /*offline=*/false).When("the second time");
}

Verdict ReportsNewCapacity(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
  subject.bytes *= 2;
  const Reply reply = trial.Send(Rpc::kExpandStorage, subject);
  if (reply.code == grpc::OUT_OF_RANGE) return Verdict::Skip(DescribeReply(reply));
  CSI_TRY(ExpectOk(reply));
  const std::int64_t capacity =
      reply.As<csi::v1::ControllerExpandVolumeResponse>().capacity_bytes();
  if (capacity >= subject.bytes) return {};
  return Verdict::Fail(fmt::format("a capacity of {} bytes or more", subject.bytes),
                       fmt::format("it is {}", capacity));
}

// Two resizes can overtake each other.
Verdict NeverShrinks(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  CSI_TRY(TakeDown(trial, subject));
  Subject smaller = subject;
  smaller.bytes /= 2;
  const Reply reply = trial.Send(Rpc::kExpandStorage, smaller);
  if (reply.ok() &&
      reply.As<csi::v1::ControllerExpandVolumeResponse>().capacity_bytes() < subject.bytes) {
    return Verdict::Fail("a volume that keeps its size", "the driver gives a smaller capacity")
        .SameFaultAs("expand.capacity");
  }
  CSI_TRY(DoSteps(trial, Rpc::kAttach, Rpc::kPublish, subject));
  return ExpectMarker(trial, subject);
}

}  // namespace

Checks ExpansionChecks() {
  const std::vector<Need> to_expand = {needs::kVolume, needs::kExpansion, needs::kWrites,
                                       needs::kRisk};
  return {
      {.id = "expand.capacity",
       .section = "ControllerExpandVolume",
       .rule = "A volume that is not in use can be expanded, and the reply has its new capacity.",
       .needs = NeedsOfCall(Rpc::kExpandStorage, {needs::kOwnVolume}),
       .run = ReportsNewCapacity},
      {.id = "expand.grows",
       .section = "ControllerExpandVolume, NodeExpandVolume",
       .rule = "After an expansion the workload sees the new size, and its data.",
       .needs = to_expand,
       .run = [](Trial& trial) { return Grows(trial, false); },
       .same_fault_as = {"expand.capacity"}},
      {.id = "expand.offline",
       .section = "ControllerExpandVolume, NodeExpandVolume",
       .rule = "So it does if the storage grew while the volume was detached.",
       .needs = NeedsOfStep(Rpc::kExpandStorage, {needs::kWrites, needs::kRisk}),
       .run = [](Trial& trial) { return Grows(trial, true); },
       .same_fault_as = {"expand.capacity", "expand.grows"}},
      {.id = "expand.never-shrinks",
       .level = Level::kShould,
       .section = "ControllerExpandVolume",
       .rule = "A request for less than the volume has leaves its size and its data.",
       .needs = NeedsOfCall(Rpc::kExpandStorage, {needs::kOwnVolume, needs::kWrites}),
       .run = NeverShrinks,
       .same_fault_as = {"data.survives-unpublish", "data.survives-unstage",
                         "data.survives-detach"}},
      {.id = "repeat.expand",
       .section = "ControllerExpandVolume, NodeExpandVolume",
       .rule = "Expanding again to the same size answers OK.",
       .needs = to_expand,
       .run = ExpandsTwice},
  };
}

}  // namespace csi_shim::conformance
