// What ControllerExpandVolume answers. scripts.cc has what a workload sees.
#include <algorithm>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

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
  return DoSteps(trial, Rpc::kAttach, Rpc::kPublish, subject);
}

}  // namespace

Checks ExpansionChecks() {
  return {
      {.id = "expand.capacity",
       .section = "ControllerExpandVolume",
       .rule = "A volume that is not in use can be expanded, and the reply has its new capacity.",
       .needs = NeedsOfCall(Rpc::kExpandStorage, {needs::kOwnVolume}),
       .run = ReportsNewCapacity},
      {.id = "expand.never-shrinks",
       .level = Level::kShould,
       .section = "ControllerExpandVolume",
       .rule = "A request for less than the volume has leaves its size and its data.",
       .needs = NeedsOfCall(Rpc::kExpandStorage, {needs::kOwnVolume, needs::kWrites}),
       .run = NeverShrinks},
  };
}

}  // namespace csi_shim::conformance
