#include "conformance/steps.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "conformance/compare.h"
#include "csi.pb.h"
#include "csi/channel.h"
#include "kernel_view/holders.h"
#include "kernel_view/identity.h"
#include "kernel_view/mount_relations.h"
#include "model/mount_index.h"
#include "model/options.h"
#include "os/system_disk.h"

namespace csi_shim::conformance {
namespace {

// A driver that tells a mount by its device number deletes through a bind only on one filesystem.
void WarnOfLayout(Session& session, const MountEntry& mount) {
  struct stat work = {};
  if (mount.root.IsRoot() || stat(session.work_directory.c_str(), &work) != 0 ||
      work.st_dev == mount.device)
    return;
  const auto table = session.mounts.All();
  if (!table) return;
  const auto home = std::ranges::find_if(**table, [&](const MountEntry& other) {
    return other.device == mount.device && !other.mount_point.IsAtOrUnder(session.work_directory);
  });
  if (home == (*table)->end()) return;
  session.warnings.insert(
      fmt::format("volumes are directories of the filesystem at {}, and --work-dir is on another. "
                  "That hides the loss "
                  "of data in a driver that overlooks a bind within one filesystem: also run with "
                  "a --work-dir on that one",
                  home->mount_point));
}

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
  WarnOfLayout(trial.session(), *occupant.mount);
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
  const auto scan = CSI_TRY(NodeScan::Take(trial.session().kernel()));
  const HolderNames holders = NamesOf(WhatKeepsBusy(*scan, path));
  return Verdict::Fail(
      fmt::format("no mount once {} has answered OK", MethodOf(step)),
      fmt::format("{} is still mounted at {}{}", left.back().fs_type, left.back().mount_point,
                  holders.empty() ? "" : "; " + ListHolders(holders)));
}

std::string NameFor(Trial& trial, std::string_view label) {
  return fmt::format("conformance-{}-{}-{}", trial.session().token,
                     ReplaceAll(trial.check(), ".", "-"), label);
}

std::string ClaimFor(Trial& trial, std::string_view label) {
  return trial.session().takes_claim_names ? NameFor(trial, label) : "";
}

}  // namespace

Subject NewSubject(Trial& trial, std::string_view label) {
  const Options& options = trial.options();
  const VolumeOptions& asked = options.volume_options;
  const Abilities& abilities = trial.abilities();
  Subject subject{
      .name = NameFor(trial, label),
      .bytes = options.bytes,
      .parameters = options.parameters,
      .request = {.volume = {.handle = options.volume.value_or("")},
                  .block = trial.kind().block,
                  .fs_type = trial.kind().fs_type,
                  .mount_flags = asked.mount_flags.value_or(std::vector<std::string>()),
                  .access_mode = ToCsiMode(asked.access_mode,
                                           abilities.Has("the node's SINGLE_NODE_MULTI_WRITER")),
                  .mount_group =
                      abilities.Has("VOLUME_MOUNT_GROUP") ? asked.fs_group : std::nullopt,
                  .read_only = options.target_options.read_only,
                  .context = asked.context.value_or(StringMap()),
                  .publish_context = asked.publish_context.value_or(StringMap()),
                  .secrets = options.secrets},
      .controller_secrets = options.controller_secrets,
      .secrets_by_method = options.secrets_by_method,
      .claim = ClaimFor(trial, label),
      .node_id = abilities.this_node.id,
      .topology = abilities.HasTopology() ? abilities.this_node.topology : StringMap()};
  return AtOtherPaths(trial, std::move(subject), label);
}

Subject AtAnotherTarget(Trial& trial, Subject subject, std::string_view label) {
  subject.target = trial.directory() / fmt::format("pod-{}/mount", label);
  return subject;
}

Subject AtOtherPaths(Trial& trial, Subject subject, std::string_view label) {
  if (Takes(trial, Rpc::kStage)) {
    subject.staging = trial.directory() / fmt::format("staging-{}/globalmount", label);
  }
  return AtAnotherTarget(trial, std::move(subject), label);
}

Subject SnapshotOf(Trial& trial, std::vector<std::string> volumes, std::string_view label) {
  return {.name = NameFor(trial, label),
          .parameters = trial.options().snapshot_parameters,
          .controller_secrets = trial.options().controller_secrets,
          .secrets_by_method = trial.options().secrets_by_method,
          .claim = ClaimFor(trial, label),
          .source_volumes = std::move(volumes)};
}

Subject UnknownSubject(Trial& trial) {
  Subject subject = NewSubject(trial, "unknown");
  subject.request.volume.handle = "no-such-volume-" + trial.session().token;
  return subject;
}

bool Takes(const Trial& trial, Rpc step) {
  const Rpc forward = IsReverse(step) ? OppositeOf(step) : step;
  if (forward == Rpc::kCreate && trial.options().volume) return false;
  if (forward == Rpc::kAttach && trial.options().volume_options.attach == false) return false;
  const std::string_view capability = InfoOf(step).capability;
  return capability.empty() || trial.abilities().Has(capability);
}

Verdict ExpectOk(const Reply& reply) {
  return ExpectCode(reply, {grpc::OK}).PreventedBy(InfoOf(reply.rpc).owner);
}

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

bool RefusesTheSize(const Verdict& verdict) {
  return verdict.code() == grpc::OUT_OF_RANGE || verdict.code() == grpc::INVALID_ARGUMENT;
}

Verdict Confirm(Trial& trial, Rpc step, const Subject& subject) {
  Verdict verdict;
  if (step == Rpc::kPublish) verdict = ConfirmPublished(trial, subject);
  if (step == Rpc::kUnpublish) verdict = ConfirmUnmounted(trial, step, subject.target);
  if (step == Rpc::kUnstage && subject.staging) {
    verdict = ConfirmUnmounted(trial, step, *subject.staging);
  }
  return verdict.PreventedBy(InfoOf(step).owner);
}

Verdict Do(Trial& trial, Rpc step, Subject& subject) {
  if (!Takes(trial, step)) return {};
  const Reply reply = trial.Send(step, subject);
  CSI_TRY(ExpectOk(reply));
  Absorb(reply, subject);
  if (Makes(step) && subject.id().empty()) {
    return Verdict::Fail("an id", "the reply has none").PreventedBy(InfoOf(step).owner);
  }
  CSI_TRY(Confirm(trial, step, subject));
  return trial.is_cleaning_up() ? Verdict() : CompareWithModel(trial);
}

Verdict DoSteps(Trial& trial, Rpc first, Rpc last, Subject& subject) {
  for (int step = static_cast<int>(first); step <= static_cast<int>(last); ++step) {
    CSI_TRY(Do(trial, static_cast<Rpc>(step), subject));
  }
  return {};
}

Verdict DoStepsBefore(Trial& trial, Rpc step, Subject& subject) {
  if (step == Rpc::kCreate) return {};
  if (!IsForward(step) && !IsReverse(step)) {
    return InfoOf(step).service == "Node" ? BringUp(trial, subject)
                                          : Do(trial, Rpc::kCreate, subject);
  }
  // A reverse step needs only what it undoes.
  const Rpc last =
      IsReverse(step) ? OppositeOf(step) : static_cast<Rpc>(static_cast<int>(step) - 1);
  return DoSteps(trial, Rpc::kCreate, last, subject);
}

Verdict BringUpIfSupported(Trial& trial, Subject& subject) {
  Verdict up = BringUp(trial, subject);
  // What it says to a plain request too says nothing of this one.
  if (!IsRefusal(up) || trial.session().IsKnown(up)) return up;
  return Verdict::Skip("the driver does not support it: " + up.seen());
}

Verdict TakeSnapshot(Trial& trial, Rpc rpc, Subject& snapshot) {
  const TimePoint deadline = DeadlineOf({.timeout = trial.session().patience.limit()});
  constexpr Duration kLongestPause = std::chrono::seconds(2);
  for (Duration pause{5};; pause = std::min(2 * pause, kLongestPause)) {
    const Reply reply = trial.Send(rpc, snapshot);
    CSI_TRY(ExpectOk(reply));
    Absorb(reply, snapshot);
    const bool is_ready =
        rpc == Rpc::kSnapshot
            ? reply.As<csi::v1::CreateSnapshotResponse>().snapshot().ready_to_use()
            : reply.As<csi::v1::CreateVolumeGroupSnapshotResponse>()
                  .group_snapshot()
                  .ready_to_use();
    if (is_ready && !snapshot.id().empty()) return CompareWithModel(trial);
    const bool is_late = std::chrono::steady_clock::now() >= deadline;
    if (snapshot.id().empty() || is_late) {
      return Verdict::Fail("a snapshot that becomes ready",
                           snapshot.id().empty() ? "it has no id" : "it is not, after --timeout")
          .PreventedBy(InfoOf(rpc).owner);
    }
    // Each later check would wait as long.
    if (trial.AvoidsFaultOf(std::string(InfoOf(rpc).owner))) {
      return Verdict::Fail("a snapshot that is ready", "it is not").PreventedBy(InfoOf(rpc).owner);
    }
    trial.Pause(pause);
  }
}

Result<std::optional<MountEntry>> DiskFilesystemAt(Trial& trial, const Subject& subject) {
  auto mount = CSI_TRY(trial.session().mounts.Find(subject.target));
  if (mount && (!IsWhole(*mount) || CSI_TRY(trial.session().host.DisksOf(*mount)).empty()))
    mount.reset();
  return mount;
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
