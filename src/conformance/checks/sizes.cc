// Stats and expansion.
#include <algorithm>

#include "base/units.h"
#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

// The filesystem may be shared and changing, so it is measured before the call and after.
Verdict ExpectUsage(const csi::v1::VolumeUsage& usage, const Amounts& before, const Amounts& after,
                    bool only_total) {
  const auto expect = [&](std::string_view what, std::int64_t said,
                          std::initializer_list<std::int64_t> measured) -> Verdict {
    const std::int64_t slack = before.total / 100;
    if (said >= std::min(measured) - slack && said <= std::max(measured) + slack) return {};
    return Verdict::Fail(fmt::format("about {} {} {}", *measured.begin(),
                                     csi::v1::VolumeUsage::Unit_Name(usage.unit()), what),
                         fmt::format("the driver says {}", said));
  };
  CSI_TRY(expect("in total", usage.total(), {before.total, after.total}));
  // The two are optional. Reserved blocks may be counted as either.
  if (only_total || (usage.used() == 0 && usage.available() == 0)) return {};
  if (usage.used() != 0) {
    CSI_TRY(expect(
        "used", usage.used(),
        {before.used, after.used, before.total - before.available, after.total - after.available}));
  }
  if (usage.available() == 0) return {};
  return expect(
      "available", usage.available(),
      {before.available, after.available, before.total - before.used, after.total - after.used});
}

Verdict ReportsTrueUsage(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  Measurement before;
  Measurement after;
  CSI_TRY(Measure(trial, subject, before));
  const Reply reply = trial.Send(Rpc::kStats, subject);
  CSI_TRY(ExpectOk(reply));
  CSI_TRY(Measure(trial, subject, after));
  const auto& usages = reply.As<csi::v1::NodeGetVolumeStatsResponse>().usage();
  if (usages.empty()) return Verdict::Fail("the volume's usage", "the reply has none");
  for (const csi::v1::VolumeUsage& usage : usages) {
    if (usage.unit() == csi::v1::VolumeUsage::BYTES) {
      CSI_TRY(ExpectUsage(usage, before.bytes, after.bytes, subject.request.block));
    } else if (usage.unit() == csi::v1::VolumeUsage::INODES) {
      CSI_TRY(ExpectUsage(usage, before.inodes, after.inodes, subject.request.block));
    } else {
      return Verdict::Fail("a unit of BYTES or INODES", "a usage has neither");
    }
  }
  return {};
}

Verdict ReportsCondition(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  const Reply reply = trial.Send(Rpc::kStats, subject);
  CSI_TRY(ExpectOk(reply));
  const auto& stats = reply.As<csi::v1::NodeGetVolumeStatsResponse>();
  if (!stats.has_volume_condition()) return Verdict::Fail("a condition", "the reply has none");
  if (!stats.volume_condition().abnormal()) return {};
  return Verdict::Fail(
      "a normal condition",
      "it is abnormal: " + trial.session().Show(stats.volume_condition().message()));
}

Verdict FindsNoStatsAt(Trial& trial, bool existing_directory) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  const Subject elsewhere = AtAnotherTarget(trial, subject);
  if (existing_directory) CSI_TRY(trial.footprint().MakeDirectories(elsewhere.target));
  return ExpectCode(trial.Send(Rpc::kStats, elsewhere), {grpc::NOT_FOUND});
}

Verdict ExpandOnce(Trial& trial, Subject& subject) {
  bool on_node = true;
  if (Takes(trial, Rpc::kExpandStorage)) {
    const bool offline = trial.abilities().expands_offline_only;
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
Verdict Expand(Trial& trial, Subject& subject, Measurement& before) {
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
  Verdict expanded = ExpandOnce(trial, subject);
  return expanded.code() == grpc::OUT_OF_RANGE ? Verdict::Skip(expanded.seen()) : expanded;
}

Result<bool> SharesADisk(Trial& trial, const Subject& subject) {
  const auto mount = CSI_TRY(trial.session().mounts.Find(subject.target));
  return !subject.request.block && (!mount || !mount->root.IsRoot());
}

Verdict Grows(Trial& trial) {
  Subject subject = NewSubject(trial);
  Measurement before;
  Measurement after;
  CSI_TRY(Expand(trial, subject, before));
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
  CSI_TRY(Expand(trial, subject, before));
  return ExpandOnce(trial, subject).When("the second time");
}

}  // namespace

Checks SizeChecks() {
  const std::vector<Need> to_expand = {needs::kVolume, needs::kExpansion, needs::kWrites,
                                       needs::kRisk};
  return {
      {.id = "stats.agree",
       .level = Level::kShould,
       .section = "NodeGetVolumeStats",
       .rule = "The usage that the driver reports is the filesystem's, within 1%.",
       .needs = NeedsOfStep(Rpc::kStats),
       .run = ReportsTrueUsage},
      {.id = "stats.condition",
       .level = Level::kShould,
       .section = "NodeGetVolumeStats",
       .rule = "A volume that has just been published has a normal condition.",
       .needs = {needs::kVolume, needs::kCondition},
       .run = ReportsCondition},
      {.id = "stats.missing-path",
       .section = "NodeGetVolumeStats Errors",
       .rule = "Stats for a path that does not exist answer NOT_FOUND.",
       .needs = NeedsOfStep(Rpc::kStats),
       .run = [](Trial& trial) { return FindsNoStatsAt(trial, false); }},
      {.id = "stats.other-path",
       .level = Level::kShould,
       .section = "NodeGetVolumeStats Errors",
       .rule = "Stats for a directory where the volume is not mounted answer NOT_FOUND, and do not "
               "describe the host's disk.",
       .needs = NeedsOfStep(Rpc::kStats),
       .run = [](Trial& trial) { return FindsNoStatsAt(trial, true); },
       .same_fault_as = {"stats.missing-path"}},
      {.id = "expand.grows",
       .section = "ControllerExpandVolume, NodeExpandVolume",
       .rule = "After an expansion the workload sees the new size, and its data.",
       .needs = to_expand,
       .run = Grows},
      {.id = "repeat.expand",
       .section = "ControllerExpandVolume, NodeExpandVolume",
       .rule = "Expanding again to the same size answers OK.",
       .needs = to_expand,
       .run = ExpandsTwice},
  };
}

}  // namespace csi_shim::conformance
