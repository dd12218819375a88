#include "conformance/steps.h"

#include <algorithm>

#include "base/text.h"
#include "csi.pb.h"
#include "csi/channel.h"
#include "mounts/holders.h"
#include "mounts/identity.h"
#include "os/system_disk.h"
#include "volume/options.h"

namespace csi_shim::conformance {
namespace {

Verdict ConfirmPublished(Trial& trial, const Subject& subject) {
  const Kernel kernel = trial.session().kernel();
  const Occupant occupant = CSI_TRY(OccupantOf(kernel, subject.target));
  if (subject.request.block) {
    if (occupant.raw) return {};
    return Verdict::Fail("a block device at the target",
                         fmt::format("there is none at {}", subject.target));
  }
  if (!trial.options().target_options.verify) return {};
  if (!occupant.mount) {
    return Verdict::Fail(
        "a mount at the target",
        fmt::format("nothing is mounted at {} (a driver in a container needs --work-dir at the "
                    "same path, with shared propagation)",
                    subject.target));
  }
  if (subject.staging && ShowsBareStaging(*occupant.mount, *subject.staging) &&
      !CSI_TRY(ShowsStaging(kernel, *occupant.mount, *subject.staging)) &&
      CSI_TRY(SystemDisk().List(*subject.staging)).empty()) {
    return Verdict::Fail(
        "the volume at the target",
        fmt::format("{} shows the bare staging directory, on the host's own disk", subject.target));
  }
  return {};
}

Verdict ConfirmUnmounted(Trial& trial, Rpc step, const AbsolutePath& path) {
  const MountList left = CSI_TRY(trial.session().mounts.AtOrUnder(path));
  if (left.empty()) return {};
  const HolderNames holders = CSI_TRY(HoldersOfMount(trial.session().kernel(), path));
  return Verdict::Fail(
      fmt::format("no mount once {} has answered OK", MethodOf(step)),
      fmt::format("{} is still mounted at {}{}", left.back().fs_type, left.back().mount_point,
                  holders.empty() ? "" : "; " + ListHolders(holders)));
}

Verdict Absorb(const Reply& reply, Subject& subject) {
  if (reply.rpc == Rpc::kAttach) {
    const auto& context = reply.As<csi::v1::ControllerPublishVolumeResponse>().publish_context();
    for (const auto& [key, value] : context) subject.request.publish_context[key] = value;
  } else if (reply.rpc == Rpc::kCreate) {
    const csi::v1::Volume& volume = reply.As<csi::v1::CreateVolumeResponse>().volume();
    if (volume.volume_id().empty()) return Verdict::Fail("a volume id", "the reply has none");
    subject.request.volume.handle = volume.volume_id();
    subject.request.context.insert(volume.volume_context().begin(), volume.volume_context().end());
  }
  return {};
}

}  // namespace

Subject NewSubject(Trial& trial, std::string_view label) {
  const Options& options = trial.options();
  const VolumeOptions& asked = options.volume_options;
  const Abilities& abilities = trial.abilities();
  Subject subject{
      .name = fmt::format("conformance-{}-{}-{}", trial.session().token,
                          ReplaceAll(trial.check(), ".", "-"), label),
      .bytes = options.bytes,
      .parameters = options.parameters,
      .request = {.volume = {.handle = options.volume.value_or("")},
                  .block = asked.block.value_or(false),
                  .fs_type = asked.fs_type.value_or(""),
                  .mount_flags = asked.mount_flags.value_or(std::vector<std::string>()),
                  .access_mode = ToCsiMode(asked.access_mode, abilities.node.has_multi_writer),
                  .mount_group = abilities.node.applies_group ? asked.fs_group : std::nullopt,
                  .read_only = options.target_options.read_only,
                  .context = asked.context.value_or(StringMap()),
                  .publish_context = asked.publish_context.value_or(StringMap()),
                  .secrets = options.secrets},
      .controller_secrets = options.controller_secrets,
      .node_id = abilities.this_node.id,
      .topology = abilities.has_topology ? abilities.this_node.topology : StringMap()};
  return AtOtherPaths(trial, std::move(subject), label);
}

Subject AtAnotherTarget(Trial& trial, Subject subject, std::string_view label) {
  subject.target = trial.directory() / fmt::format("pod-{}/mount", label);
  return subject;
}

Subject AtOtherPaths(Trial& trial, Subject subject, std::string_view label) {
  if (trial.abilities().node.stages) {
    subject.staging = trial.directory() / fmt::format("staging-{}/globalmount", label);
  }
  return AtAnotherTarget(trial, std::move(subject), label);
}

Subject UnknownSubject(Trial& trial) {
  Subject subject = NewSubject(trial, "unknown");
  subject.request.volume.handle = "no-such-volume-" + trial.session().token;
  return subject;
}

bool Takes(const Trial& trial, Rpc step) {
  switch (IsReverse(step) ? OppositeOf(step) : step) {
    case Rpc::kCreate:
      return trial.abilities().creates && !trial.options().volume;
    case Rpc::kAttach:
      return trial.abilities().attaches && trial.options().volume_options.attach.value_or(true);
    case Rpc::kStage:
      return trial.abilities().node.stages;
    case Rpc::kExpandStorage:
      return trial.abilities().expands_storage;
    case Rpc::kExpandOnNode:
      return trial.abilities().node.expands;
    default:
      return true;
  }
}

Verdict ExpectOk(const Reply& reply) { return ExpectCode(reply, {grpc::OK}); }

Verdict ExpectCode(const Reply& reply, std::initializer_list<grpc::StatusCode> allowed) {
  if (std::ranges::count(allowed, reply.code) > 0) return {};
  std::vector<std::string> names;
  for (const grpc::StatusCode code : allowed) names.emplace_back(csi_shim::NameOf(code));
  const Verdict wrong = Verdict::Fail(Join(names, " or "), DescribeReply(reply), reply.code);
  return reply.ok() ? wrong : wrong.SameFaultAs(InfoOf(reply.rpc).owner);
}

bool IsRefusal(const Verdict& verdict) {
  return verdict.code() == grpc::INVALID_ARGUMENT || verdict.code() == grpc::FAILED_PRECONDITION ||
         verdict.code() == grpc::UNIMPLEMENTED;
}

Verdict Confirm(Trial& trial, Rpc step, const Subject& subject) {
  Verdict verdict;
  if (step == Rpc::kPublish) verdict = ConfirmPublished(trial, subject);
  if (step == Rpc::kUnpublish) verdict = ConfirmUnmounted(trial, step, subject.target);
  if (step == Rpc::kUnstage && subject.staging) {
    verdict = ConfirmUnmounted(trial, step, *subject.staging);
  }
  return verdict.SameFaultAs(InfoOf(step).owner);
}

Verdict Do(Trial& trial, Rpc step, Subject& subject) {
  if (!Takes(trial, step)) return {};
  const Reply reply = trial.Send(step, subject);
  CSI_TRY(ExpectOk(reply));
  CSI_TRY(Absorb(reply, subject).SameFaultAs(InfoOf(step).owner));
  return Confirm(trial, step, subject);
}

Verdict DoSteps(Trial& trial, Rpc first, Rpc last, Subject& subject) {
  for (int step = static_cast<int>(first); step <= static_cast<int>(last); ++step) {
    CSI_TRY(Do(trial, static_cast<Rpc>(step), subject));
  }
  return {};
}

Verdict DoStepsBefore(Trial& trial, Rpc step, Subject& subject) {
  if (step == Rpc::kCreate) return {};
  if (!IsForward(step) && !IsReverse(step)) return BringUp(trial, subject);
  // A reverse step needs only what it undoes.
  const Rpc last =
      IsReverse(step) ? OppositeOf(step) : static_cast<Rpc>(static_cast<int>(step) - 1);
  return DoSteps(trial, Rpc::kCreate, last, subject);
}

Result<MountList> MountsOf(Trial& trial) {
  return trial.session().mounts.AtOrUnder(trial.directory());
}

Verdict ExpectNoStack(Trial& trial) {
  const MountList mounts = CSI_TRY(MountsOf(trial));
  for (const MountEntry& mount : mounts) {
    const auto layers = std::ranges::count(mounts, mount.mount_point, &MountEntry::mount_point);
    if (layers > 1) {
      return Verdict::Fail("one mount",
                           fmt::format("{} are stacked at {}", layers, mount.mount_point));
    }
  }
  return {};
}

}  // namespace csi_shim::conformance
