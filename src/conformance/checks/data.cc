// Nobody's data is lost or mixed up.
#include <fcntl.h>
#include <sys/mount.h>

#include <tuple>

#include "conformance/check.h"
#include "conformance/compare.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "os/system_disk.h"

namespace csi_shim::conformance {
namespace {

// Any of these may fail, and none may then take anything from the volume's user.
Verdict FailedCallsChangeNothing(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  const auto with_bad_flag = [](Subject changed) {
    changed.request.mount_flags.emplace_back("no-such-flag");
    return changed;
  };
  const std::vector<std::pair<Rpc, Subject>> calls = {
      {Rpc::kPublish, with_bad_flag(AtAnotherTarget(trial, subject))},
      {Rpc::kStage, with_bad_flag(subject)},
      {Rpc::kStage, with_bad_flag(AtOtherPaths(trial, subject))}};
  for (const auto& [rpc, changed] : calls) {
    if (!Takes(trial, rpc)) continue;
    const bool is_done = trial.Send(rpc, changed).ok();
    if (rpc == Rpc::kPublish) std::ignore = trial.Send(Rpc::kUnpublish, changed);
    if (!is_done) CSI_TRY(ExpectContent(trial, subject).When("after a call that failed,"));
  }
  return {};
}

// A container's copy of the mount keeps the filesystem alive, so no unmount of the driver's flushes
// it.
Verdict KeepsWritesOfAHeldFilesystem(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  if (!CSI_TRY(DiskFilesystemAt(trial, subject)))
    return Verdict::Skip("the volume has no filesystem of its own");
  UniqueFd copy(open_tree(AT_FDCWD, subject.target.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
  if (!copy) return OsError("copying the mount at", subject.target.str());
  trial.Note("(keep a copy of the mount, as a container does)");
  CSI_TRY(WriteMarker(trial, subject, Durability::kCached));
  CSI_TRY(Do(trial, Rpc::kUnpublish, subject));
  constexpr Duration kLongestWait = std::chrono::seconds(20);
  for (const Rpc step : {Rpc::kUnstage, Rpc::kDetach}) {
    if (Takes(trial, step) && !trial.SendOnce(step, subject, kLongestWait, "").ok()) break;
  }
  copy.Reset();
  trial.Note("(let go of the copy)");
  CSI_TRY(DoSteps(trial, Rpc::kUnstage, Rpc::kDetach, subject));
  return DoSteps(trial, Rpc::kAttach, Rpc::kPublish, subject);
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
  return Do(trial, Rpc::kPublish, subject);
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
  return DoSteps(trial, Rpc::kStage, Rpc::kPublish, subject).When(when);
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
      {.id = "data.failed-calls",
       .section = "Error Scheme",
       .rule = "A stage or a publish that fails takes nothing from those that had worked.",
       .needs = {needs::kVolume, needs::kWrites, needs::kRisk},
       .run = FailedCallsChangeNothing,
       .same_fault_as = {"data.targets-independent"},
       .is_for_each_kind = true},
      {.id = "data.held-filesystem",
       .section = "NodeUnstageVolume",
       .rule = "While a container still has the filesystem, the unstage or the detach fails, or "
               "loses no write.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kWrites, needs::kRisk},
       .run = KeepsWritesOfAHeldFilesystem},
      {.id = "data.busy-target",
       .section = "NodeUnpublishVolume",
       .rule = "An unpublish of a busy target unmounts it or fails, and deletes no data.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kWrites, needs::kRisk},
       .run = SurvivesBusyTarget},
      {.id = "data.other-fs-type",
       .section = "NodeStageVolume",
       .rule = "A volume that is asked for with another filesystem type is not formatted again.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kWrites, needs::kRisk},
       .run = NeverFormatsForAnotherType,
       .is_for_each_kind = true},
      {.id = "data.files-beside-paths",
       .section = "NodeUnpublishVolume, NodeUnstageVolume",
       .rule = "The caller's files beside the target and the staging path are left alone.",
       .needs = {needs::kVolume},
       .run = LeavesFilesBesideItsPaths,
       .is_for_each_kind = true},
      {.id = "data.files-in-target",
       .section = "NodeUnpublishVolume",
       .rule = "Files that were in the target directory before the publish are not deleted.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kMounts},
       .run = LeavesFilesInTheTarget,
       .same_fault_as = {"data.files-beside-paths"}},
  };
}

}  // namespace csi_shim::conformance
