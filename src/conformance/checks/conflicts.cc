// A call that is repeated with other arguments must not pass for the same call.
#include <sys/statvfs.h>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"

namespace csi_shim::conformance {
namespace {

Verdict RefusesOtherSettings(Trial& trial, Rpc step) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoSteps(trial, Rpc::kCreate, step, subject));
  if (step == Rpc::kStage) {
    subject.request.block = !subject.request.block;
    // A driver that has only one access type may say that instead.
    return ExpectCode(trial.Send(step, subject),
                      {grpc::ALREADY_EXISTS, grpc::FAILED_PRECONDITION, grpc::INVALID_ARGUMENT});
  }
  (step == Rpc::kAttach ? subject.attach_read_only : subject.request.read_only) = true;
  return ExpectCode(trial.Send(step, subject), {grpc::ALREADY_EXISTS});
}

Check ConflictCheck(Rpc step, std::string rule, const std::vector<Need>& more) {
  return {.id = fmt::format("conflict.{}", InfoOf(step).step),
          .section = fmt::format("{} Errors", MethodOf(step)),
          .rule = std::move(rule),
          .needs = NeedsOfStep(step, more),
          .run = [step](Trial& trial) { return RefusesOtherSettings(trial, step); },
          .same_fault_as = {fmt::format("repeat.{}", InfoOf(step).step),
                            step == Rpc::kStage ? "block.device" : "publish.read-only",
                            "publish.writable"},
          .is_for_each_kind = true};
}

// Stages and publishes again, in place. Either may be refused. An OK from both must be true.
Verdict RefusesOrApplies(Trial& trial, const Subject& changed,
                         const std::function<Verdict()>& expect_applied) {
  for (const Rpc step : {Rpc::kStage, Rpc::kPublish}) {
    if (!Takes(trial, step)) continue;
    const Reply reply = trial.Send(step, changed);
    if (!reply.ok())
      return ExpectCode(reply,
                        {grpc::ALREADY_EXISTS, grpc::FAILED_PRECONDITION, grpc::INVALID_ARGUMENT});
  }
  Verdict applied = expect_applied();
  if (applied.kind() != Verdict::Kind::kFail) return applied;
  return Verdict::Fail("ALREADY_EXISTS, or " + applied.expected(),
                       "the driver answered OK, and " + applied.seen());
}

Verdict RefusesOtherFsType(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  const auto mount = CSI_TRY(DiskFilesystemAt(trial, subject));
  if (!mount) return Verdict::Skip("the volume has no filesystem of its own");
  const std::string& type = subject.request.fs_type = mount->fs_type == "xfs" ? "ext4" : "xfs";
  return RefusesOrApplies(trial, subject, [&]() -> Verdict {
    const auto now = CSI_TRY(DiskFilesystemAt(trial, subject));
    return now && now->fs_type == type ? Verdict()
                                       : Verdict::Fail(type + " at the target", "it is not");
  });
}

Verdict RefusesOtherFlags(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  subject.request.mount_flags.emplace_back("noexec");
  return RefusesOrApplies(trial, subject, [&]() -> Verdict {
    Measurement measured;
    CSI_TRY(Measure(trial, subject, measured));
    return (measured.mount_flags & ST_NOEXEC) != 0
               ? Verdict()
               : Verdict::Fail("a target mounted noexec", "it is not");
  });
}

Verdict RefusesOtherAccessMode(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  subject.request.access_mode = AccessMode::kSingleNodeReaderOnly;
  return RefusesOrApplies(trial, subject, [&] { return ExpectNoWrite(trial, subject); });
}

}  // namespace

Checks ConflictChecks() {
  return {
      ConflictCheck(Rpc::kAttach, "Attaching again, but read-only, answers ALREADY_EXISTS.",
                    {needs::Capability("PUBLISH_READONLY")}),
      ConflictCheck(Rpc::kStage,
                    "Staging again at the same path, with the other access type, is refused.",
                    {needs::kRisk}),
      ConflictCheck(Rpc::kPublish,
                    "Publishing again at the same target, but read-only, answers ALREADY_EXISTS.",
                    {needs::kWrites}),
      {.id = "conflict.fs-type",
       .level = Level::kShould,
       .section = "NodeStageVolume Errors, NodePublishVolume Errors",
       .rule = "A repeat with another filesystem type is refused.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kRisk},
       .run = RefusesOtherFsType,
       .same_fault_as = {"conflict.stage", "conflict.publish"}},
      {.id = "conflict.flags",
       .level = Level::kShould,
       .section = "NodeStageVolume Errors, NodePublishVolume Errors",
       .rule = "A repeat with another mount flag is refused, or applies it.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kMounts},
       .run = RefusesOtherFlags,
       .same_fault_as = {"conflict.stage", "conflict.publish", "publish.mount-flags"}},
      {.id = "conflict.access-mode",
       .level = Level::kShould,
       .section = "NodeStageVolume Errors, NodePublishVolume Errors",
       .rule = "A repeat with a reader's access mode is refused, or stops writes.",
       .needs = {needs::kVolume, needs::kWrites},
       .run = RefusesOtherAccessMode,
       .same_fault_as = {"conflict.stage", "conflict.publish"}},
  };
}

}  // namespace csi_shim::conformance
