// Requests as kubelet shapes them, and what it asks of a driver after a disk's failure.
#include <algorithm>

#include "base/encoding.h"
#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "model/mount_index.h"

namespace csi_shim::conformance {
namespace {

void AddPodInfo(Trial& trial, Subject& subject, bool is_inline) {
  const StringMap info = {{"pod.name", "conformance"},
                          {"pod.namespace", "default"},
                          {"pod.uid", trial.session().token + "-0000-4000-8000-000000000000"},
                          {"serviceAccount.name", "default"},
                          {"ephemeral", is_inline ? "true" : "false"}};
  for (const auto& [key, value] : info)
    subject.request.context.emplace("csi.storage.k8s.io/" + key, value);
}

// Nothing is written: the context may name a share that holds data.
Verdict PublishesInline(Trial& trial) {
  Subject subject = NewSubject(trial);
  subject.request.volume.handle = "csi-" + Sha256Hex(subject.name);
  subject.staging.reset();
  subject.request.publish_context.clear();
  subject.request.mount_flags.clear();
  AddPodInfo(trial, subject, /*is_inline=*/true);
  Reply reply = trial.Send(Rpc::kPublish, subject);
  // Drivers of secrets and certificates take only that.
  if (!reply.ok() && !std::exchange(subject.request.read_only, true))
    reply = trial.Send(Rpc::kPublish, subject);
  if (!reply.ok())
    return Verdict::Skip("the driver refuses an inline volume: " + DescribeReply(reply));
  CSI_TRY(Confirm(trial, Rpc::kPublish, subject));
  CSI_TRY(Do(trial, Rpc::kPublish, subject).When("the second time"));
  CSI_TRY(Do(trial, Rpc::kUnpublish, subject));
  const Verdict again = Do(trial, Rpc::kUnpublish, subject);
  if (again.code() != grpc::NOT_FOUND) return again.When("the second time");
  trial.session().warnings.insert(
      "a second unpublish of an inline volume answers NOT_FOUND. The specification allows that, "
      "but a "
      "kubelet that has lost the first answer retries for ever");
  return {};
}

Verdict RepublishesWithANewToken(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoStepsBefore(trial, Rpc::kPublish, subject));
  AddPodInfo(trial, subject, /*is_inline=*/false);
  const auto publish = [&](std::string_view token) {
    subject.request.context["csi.storage.k8s.io/serviceAccount.tokens"] = fmt::format(
        R"({{"":{{"token":"{}","expirationTimestamp":"2100-01-01T00:00:00Z"}}}})", token);
    return Do(trial, Rpc::kPublish, subject);
  };
  if (Verdict first = publish("first"); !first) {
    return first.code() == grpc::UNAUTHENTICATED || first.code() == grpc::PERMISSION_DENIED
               ? Verdict::Skip("the driver wants a real token")
               : first;
  }
  CSI_TRY(WriteMarker(trial, subject));
  constexpr std::string_view kWhen = "with a new token";
  return publish("second").When(kWhen);
}

Verdict TakesAQuotedFlag(Trial& trial) {
  Subject plain = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, plain));
  const auto mount_with = [&](std::string_view categories) {
    Subject subject = plain;
    subject.request.mount_flags.push_back(
        fmt::format(R"(context="system_u:object_r:container_file_t:s0:{}")", categories));
    return DoSteps(trial, Rpc::kAttach, Rpc::kDetach, subject);
  };
  // Whether it is the comma shows only against a label with none.
  if (const Verdict control = mount_with("c1"); !control) {
    return control.code() == grpc::OK
               ? control
               : Verdict::Skip("the driver or the kernel takes no SELinux label: " +
                               control.seen());
  }
  return mount_with("c1,c2").When("with a comma in the label");
}

// Shutting down a filesystem that volumes share would take others' data offline.
Verdict ExpectOwnFilesystem(Trial& trial, const Subject& subject) {
  const auto mount = CSI_TRY(DiskFilesystemAt(trial, subject));
  const auto is_elsewhere = [&](const MountEntry& other) {
    return other.device == mount->device && !other.mount_point.IsAtOrUnder(trial.directory());
  };
  if (mount && std::ranges::none_of(*CSI_TRY(trial.session().mounts.All()), is_elsewhere)) {
    Subject other = NewSubject(trial, "b");
    CSI_TRY(BringUp(trial, other));
    const auto others = CSI_TRY(DiskFilesystemAt(trial, other));
    if (others && others->device != mount->device) return TakeDown(trial, other);
  }
  return Verdict::Skip("the volume has no filesystem of its own");
}

Verdict RestagesAnAbortedFilesystem(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(ExpectOwnFilesystem(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  CSI_TRY(AbortFilesystem(trial, subject));
  const Verdict repeated = DoSteps(trial, Rpc::kStage, Rpc::kPublish, subject);
  if (repeated.code() == grpc::OK && !(repeated && WriteMarker(trial, subject))) {
    return Verdict::Fail("an error, or a volume that works",
                         "the driver answered OK, and the filesystem is still dead");
  }
  constexpr std::string_view kWhen = "after the filesystem was shut down";
  CSI_TRY(DoSteps(trial, Rpc::kUnpublish, Rpc::kUnstage, subject).When(kWhen));
  return DoSteps(trial, Rpc::kStage, Rpc::kPublish, subject).When(kWhen);
}

}  // namespace

Checks KubeletChecks() {
  return {
      {.id = "kubelet.inline",
       .section = "NodePublishVolume",
       .rule = "A pod's inline volume, which is never created or staged, is refused or goes "
               "through its life.",
       .needs = {needs::kFilesystem},
       .run = PublishesInline,
       .same_fault_as = {"repeat.publish", "repeat.unpublish"}},
      {.id = "kubelet.republish",
       .level = Level::kShould,
       .section = "NodePublishVolume",
       .rule = "A publish with the pod's details can be repeated with a new token, and changes no "
               "mount or data.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kWrites},
       .run = RepublishesWithANewToken,
       .same_fault_as = {"repeat.publish"}},
      {.id = "kubelet.selinux-label",
       .level = Level::kShould,
       .section = "CreateVolume (VolumeCapability)",
       .rule = "A quoted `context=` flag is not split at its commas.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kRisk},
       .run = TakesAQuotedFlag},
      {.id = "kubelet.aborted-filesystem",
       .level = Level::kShould,
       .section = "NodeStageVolume",
       .rule = "A stage and a publish over a filesystem that has shut down fail or mend it, and a "
               "teardown brings it back.",
       .needs = {needs::kOwnVolume, needs::kTwoVolumes, needs::kFilesystem, needs::kWrites},
       .run = RestagesAnAbortedFilesystem},
  };
}

}  // namespace csi_shim::conformance
