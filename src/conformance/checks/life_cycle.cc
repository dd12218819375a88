// Each step, once, with nothing unusual about it.
#include <algorithm>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"
#include "os/system_disk.h"

namespace csi_shim::conformance {
namespace {

Check StepWorks(Rpc step, std::string rule, const std::vector<Need>& more = {}) {
  return {.id = std::string(InfoOf(step).owner),
          .section = std::string(MethodOf(step)),
          .rule = std::move(rule),
          .needs = NeedsOfStep(step, more),
          .run = [step](Trial& trial) {
            Subject subject = NewSubject(trial);
            CSI_TRY(DoStepsBefore(trial, step, subject));
            return Do(trial, step, subject);
          }};
}

Verdict RemovesTheTarget(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoSteps(trial, Rpc::kCreate, Rpc::kUnpublish, subject));
  if (CSI_TRY(SystemDisk().KindOf(subject.target)) == FileKind::kMissing) return {};
  return Verdict::Fail("no target", fmt::format("{} still exists", subject.target));
}

Verdict TakesWrites(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  return ExpectMarker(trial, subject);
}

// Pages are no snapshot, so a volume that is on none of them proves nothing.
Verdict ExpectListed(Trial& trial, Subject subject, bool as_attached) {
  constexpr int kMostPages = 1000;
  for (int page = 0; page < kMostPages; ++page) {
    const Reply reply = trial.Send(Rpc::kList, subject);
    if (reply.code == grpc::ABORTED) break;
    CSI_TRY(ExpectOk(reply));
    const auto& list = reply.As<csi::v1::ListVolumesResponse>();
    for (const auto& entry : list.entries()) {
      if (entry.volume().volume_id() != subject.id()) continue;
      const bool listed =
          std::ranges::count(entry.status().published_node_ids(), subject.node_id) > 0;
      if (listed == as_attached) return {};
      return as_attached ? Verdict::Fail("this node among the published ones", "it is missing")
                         : Verdict::Fail("this node gone from the published ones", "it is listed");
    }
    if (list.next_token().empty()) break;
    subject.page_token = list.next_token();
  }
  return Verdict::Skip("ListVolumes did not show the volume");
}

Verdict ListsAttachments(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoSteps(trial, Rpc::kCreate, Rpc::kAttach, subject));
  CSI_TRY(ExpectListed(trial, subject, true));
  CSI_TRY(Do(trial, Rpc::kDetach, subject));
  return ExpectListed(trial, subject, false);
}

}  // namespace

Checks LifeCycleChecks() {
  return {
      StepWorks(Rpc::kCreate, "A volume can be created, and gets an id."),
      StepWorks(Rpc::kDelete, "A new volume can be deleted."),
      StepWorks(Rpc::kAttach, "A volume can be attached to this node."),
      StepWorks(Rpc::kDetach, "An attached volume can be detached."),
      StepWorks(Rpc::kStage, "A volume can be staged. That need not mount anything."),
      StepWorks(Rpc::kUnstage, "After an unstage nothing is mounted at or under the staging path."),
      StepWorks(Rpc::kPublish, "After a publish the volume is mounted at the target."),
      StepWorks(Rpc::kUnpublish, "After an unpublish nothing is mounted at or under the target."),
      {.id = "unpublish.removes-target",
       .section = "NodeUnpublishVolume",
       .rule = "An unpublish removes the file or directory that the driver made at the target.",
       .needs = {needs::kVolume},
       .run = RemovesTheTarget},
      {.id = "publish.writable",
       .section = "NodePublishVolume",
       .rule = "What is written to a target that is not read-only can be read back.",
       .needs = {needs::kVolume, needs::kWrites},
       .run = TakesWrites},
      {.id = "attach.listed",
       .level = Level::kShould,
       .section = "ListVolumes",
       .rule = "ListVolumes names this node after an attach, and no longer after the detach.",
       .needs = NeedsOfStep(Rpc::kAttach, {needs::kListedNodes}),
       .run = ListsAttachments},
  };
}

}  // namespace csi_shim::conformance
