// Nobody's data is lost or mixed up.
#include <fcntl.h>

#include <tuple>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "os/system_disk.h"

namespace csi_shim::conformance {
namespace {

Check DataSurvives(Rpc step, std::vector<std::string> same_fault_as) {
  const auto run = [step](Trial& trial) {
    Subject subject = NewSubject(trial);
    CSI_TRY(BringUp(trial, subject));
    CSI_TRY(WriteMarker(trial, subject));
    CSI_TRY(DoSteps(trial, Rpc::kUnpublish, step, subject));
    // At the old paths, data that had gone to the host's own disk would be found again.
    Subject later =
        step == Rpc::kUnpublish ? AtAnotherTarget(trial, subject) : AtOtherPaths(trial, subject);
    CSI_TRY(DoSteps(trial, OppositeOf(step), Rpc::kPublish, later));
    return ExpectMarker(trial, later);
  };
  return {.id = fmt::format("data.survives-{}", InfoOf(step).step),
          .section = "Volume Lifecycle",
          .rule = fmt::format("Data is still there after {} and the way back.", MethodOf(step)),
          .needs = NeedsOfStep(step, {needs::kWrites}),
          .run = run,
          .same_fault_as = std::move(same_fault_as)};
}

Verdict KeepsVolumesApart(Trial& trial) {
  Subject one = NewSubject(trial, "a");
  Subject other = NewSubject(trial, "b");
  CSI_TRY(BringUp(trial, one));
  CSI_TRY(WriteMarker(trial, one, "first"));
  CSI_TRY(BringUp(trial, other));
  CSI_TRY(WriteMarker(trial, other, "second"));
  return ExpectMarker(trial, one, "first").When("after a write to another volume");
}

// Publishes `first`, writes to it, and publishes `second` beside it.
Verdict ShareVolume(Trial& trial, Subject& first, Subject& second, bool read_only) {
  CSI_TRY(BringUp(trial, first));
  CSI_TRY(WriteMarker(trial, first));
  second = AtAnotherTarget(trial, first);
  second.request.read_only = read_only;
  const Verdict published = Do(trial, Rpc::kPublish, second);
  const AccessMode mode = first.request.access_mode;
  if (published.code() == grpc::FAILED_PRECONDITION &&
      (mode == AccessMode::kSingleNodeWriter || mode == AccessMode::kSingleNodeSingleWriter)) {
    return Verdict::Skip("the access mode allows one target: try --access-mode ReadWriteMany");
  }
  if (read_only && IsRefusal(published)) return Verdict::Skip(published.seen());
  CSI_TRY(published);
  return ExpectMarker(trial, second).When("at a second target");
}

Verdict KeepsTargetsIndependent(Trial& trial) {
  Subject first = NewSubject(trial);
  Subject second;
  CSI_TRY(ShareVolume(trial, first, second, false));
  CSI_TRY(Do(trial, Rpc::kUnpublish, first));
  constexpr std::string_view kWhen = "after the other target was unpublished";
  CSI_TRY(Confirm(trial, Rpc::kPublish, second).When(kWhen));
  CSI_TRY(ExpectMarker(trial, second).When(kWhen));
  return WriteMarker(trial, second, "second").When(kWhen);
}

Verdict KeepsReadOnlyApart(Trial& trial) {
  Subject writer = NewSubject(trial);
  Subject reader;
  CSI_TRY(ShareVolume(trial, writer, reader, true));
  return WriteMarker(trial, writer, "second").When("once another target was published read-only");
}

Verdict SurvivesBusyTarget(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  UniqueFd holder(open(subject.target.c_str(), O_PATH | O_CLOEXEC));
  if (!holder) return OsError("opening", subject.target.str());
  trial.Note("(hold the target open)");
  const bool unpublished = trial.Send(Rpc::kUnpublish, subject).ok();
  holder.Reset();
  trial.Note("(let go of it)");
  CSI_TRY(unpublished ? Confirm(trial, Rpc::kUnpublish, subject)
                      : Do(trial, Rpc::kUnpublish, subject));
  CSI_TRY(Do(trial, Rpc::kPublish, subject));
  return ExpectMarker(trial, subject);
}

// The driver may refuse any of it.
Verdict NeverFormatsForAnotherType(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  const auto mount = CSI_TRY(trial.session().mounts.Find(subject.target));
  CSI_TRY(DoSteps(trial, Rpc::kUnpublish, Rpc::kUnstage, subject));
  Subject other = subject;
  other.request.fs_type = mount && mount->fs_type == "xfs" ? "ext4" : "xfs";
  std::ignore = DoSteps(trial, Rpc::kStage, Rpc::kPublish, other);
  CSI_TRY(DoSteps(trial, Rpc::kUnpublish, Rpc::kUnstage, subject));
  const std::string when = fmt::format("after it was asked for as {},", other.request.fs_type);
  CSI_TRY(DoSteps(trial, Rpc::kStage, Rpc::kPublish, subject).When(when));
  return ExpectMarker(trial, subject).When(when);
}

constexpr std::string_view kCallersContent = "This file is the caller's.\n";

Verdict ExpectCallersFile(const AbsolutePath& file) {
  const auto content = SystemDisk().Read(file, kCallersContent.size());
  if (content && *content == kCallersContent) return {};
  return Verdict::Fail("the caller's file untouched", fmt::format("{} is gone or changed", file));
}

Verdict LeavesFilesBesideItsPaths(Trial& trial) {
  Subject subject = NewSubject(trial);
  std::vector<AbsolutePath> files = {subject.target.Parent() / "vol_data.json"};
  if (subject.staging) files.push_back(subject.staging->Parent() / "vol_data.json");
  for (const AbsolutePath& file : files)
    CSI_TRY(trial.footprint().WriteFile(file, kCallersContent));
  CSI_TRY(DoSteps(trial, Rpc::kCreate, Rpc::kUnstage, subject));
  for (const AbsolutePath& file : files) CSI_TRY(ExpectCallersFile(file));
  return {};
}

// The driver may refuse either call.
Verdict LeavesFilesInTheTarget(Trial& trial) {
  Subject subject = NewSubject(trial);
  const AbsolutePath file = subject.target / "written-before";
  CSI_TRY(trial.footprint().WriteFile(file, kCallersContent));
  CSI_TRY(DoStepsBefore(trial, Rpc::kPublish, subject));
  if (trial.Send(Rpc::kPublish, subject).ok()) trial.Send(Rpc::kUnpublish, subject);
  CSI_TRY(Confirm(trial, Rpc::kUnpublish, subject));
  Verdict kept = ExpectCallersFile(file);
  // With it gone, the driver can finish an unpublish that it refused.
  if (kept) unlink(file.c_str());
  return kept;
}

}  // namespace

Checks DataChecks() {
  return {
      DataSurvives(Rpc::kUnpublish, {}),
      DataSurvives(Rpc::kUnstage, {"data.survives-unpublish"}),
      DataSurvives(Rpc::kDetach, {"data.survives-unpublish", "data.survives-unstage"}),
      {.id = "data.volumes-distinct",
       .section = "CreateVolume",
       .rule = "Two volumes do not share their data.",
       .needs = {needs::kOwnVolume, needs::kTwoVolumes, needs::kWrites},
       .run = KeepsVolumesApart},
      {.id = "data.targets-independent",
       .section = "NodePublishVolume",
       .rule = "Two targets of a volume show the same data, and one outlives the other.",
       .needs = {needs::kVolume, needs::kWrites},
       .run = KeepsTargetsIndependent,
       .same_fault_as = {"data.survives-unpublish"}},
      {.id = "data.read-only-apart",
       .level = Level::kShould,
       .section = "NodePublishVolume",
       .rule = "Publishing one target read-only leaves another writable.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kWrites},
       .run = KeepsReadOnlyApart,
       .same_fault_as = {"data.survives-unpublish", "data.targets-independent"}},
      {.id = "data.busy-target",
       .section = "NodeUnpublishVolume",
       .rule = "An unpublish of a busy target unmounts it or fails, and deletes no data.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kWrites, needs::kRisk},
       .run = SurvivesBusyTarget,
       .same_fault_as = {"data.survives-unpublish"}},
      {.id = "data.other-fs-type",
       .section = "NodeStageVolume",
       .rule = "A volume that is asked for with another filesystem type is not formatted again.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kWrites, needs::kRisk},
       .run = NeverFormatsForAnotherType,
       .same_fault_as = {"data.survives-unpublish", "data.survives-unstage"}},
      {.id = "data.files-beside-paths",
       .section = "NodeUnpublishVolume, NodeUnstageVolume",
       .rule = "The caller's files beside the target and the staging path are left alone.",
       .needs = {needs::kVolume},
       .run = LeavesFilesBesideItsPaths},
      {.id = "data.files-in-target",
       .section = "NodeUnpublishVolume",
       .rule = "Files that were in the target directory before the publish are not deleted.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kMounts},
       .run = LeavesFilesInTheTarget,
       .same_fault_as = {"data.files-beside-paths"}},
  };
}

}  // namespace csi_shim::conformance
