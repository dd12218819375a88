// Usage, and both forms of health.
#include <algorithm>

#include "conformance/check.h"
#include "conformance/clean_up.h"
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
  if (usages.empty()) return Verdict::Skip("the driver reports no usage, which is optional");
  // A quota within a shared filesystem is the right total, although statfs gives the pool's.
  const bool is_shared = !subject.request.block && !trial.model().volume(subject.id()).shows_size;
  for (const csi::v1::VolumeUsage& usage : usages) {
    const Amounts& pool =
        usage.unit() == csi::v1::VolumeUsage::BYTES ? before.bytes : before.inodes;
    if (is_shared && usage.total() < pool.total - pool.total / 100 &&
        usage.used() <= usage.total() && usage.available() <= usage.total())
      continue;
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

Verdict FindsNoStatsAt(Trial& trial, bool existing_directory) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  const Subject elsewhere = AtAnotherTarget(trial, subject);
  if (existing_directory) CSI_TRY(trial.footprint().MakeDirectories(elsewhere.target));
  return ExpectCode(trial.Send(Rpc::kStats, elsewhere), {grpc::NOT_FOUND});
}

// What the driver says is wrong, in an answer of either form. Unset if nothing is.
std::optional<std::string> TroubleIn(const Reply& reply) {
  if (reply.rpc == Rpc::kStats) {
    const auto& condition = reply.As<csi::v1::NodeGetVolumeStatsResponse>().volume_condition();
    return condition.abnormal() ? std::optional(condition.message()) : std::nullopt;
  }
  const auto& statuses =
      reply.As<csi::v1::NodeGetVolumeHealthResponse>().volume_health().health_statuses();
  return statuses.empty() ? std::nullopt
                          : std::optional(statuses[0].reason() + " " + statuses[0].message());
}

Verdict AnswersWhenPublished(Trial& trial, Rpc rpc) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  return ExpectOk(trial.Send(rpc, subject));
}

Verdict ReportsNoTrouble(Trial& trial, Rpc rpc) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  const Reply reply = trial.Send(rpc, subject);
  CSI_TRY(ExpectOk(reply));
  if (rpc == Rpc::kStats &&
      !reply.As<csi::v1::NodeGetVolumeStatsResponse>().has_volume_condition()) {
    return Verdict::Fail("a condition", "the reply has none");
  }
  const auto trouble = TroubleIn(reply);
  if (!trouble) return {};
  const std::string seen = "the driver says: " + trial.session().Show(*trouble);
  if (subject.target.str().find("/pods/") != std::string::npos)
    return Verdict::Fail("a healthy volume", seen);
  trial.session().warnings.insert(
      fmt::format("of a new volume {}. Some drivers look for mounts only in kubelet's pods "
                  "directory: run with a "
                  "--work-dir under that to be sure",
                  seen));
  return Verdict::Skip("the driver may not look for mounts in this --work-dir");
}

Verdict NoticesLostMounts(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  trial.Note("(unmount the volume behind the driver's back)");
  CSI_TRY(UnmountAll(trial.session().mounts, trial.directory()));
  for (const Rpc rpc : {Rpc::kStats, Rpc::kHealth}) {
    if (rpc == Rpc::kStats ? !trial.abilities().Has("the node's VOLUME_CONDITION")
                           : !Takes(trial, rpc))
      continue;
    if (const Reply reply = trial.Send(rpc, subject); reply.ok() && !TroubleIn(reply)) {
      return Verdict::Fail("trouble, or an error",
                           fmt::format("{} calls it healthy", MethodOf(rpc)));
    }
  }
  return {};
}

}  // namespace

Checks StatsChecks() {
  return {
      {.id = "stats.succeeds",
       .section = "NodeGetVolumeStats",
       .rule = "A driver that lists stats answers OK for a published volume.",
       .needs = NeedsOfStep(Rpc::kStats),
       .run = [](Trial& trial) { return AnswersWhenPublished(trial, Rpc::kStats); },
       .is_for_each_kind = true},
      {.id = "stats.agree",
       .level = Level::kShould,
       .section = "NodeGetVolumeStats",
       .rule = "The usage that the driver reports is the filesystem's, within 1%, or that of a "
               "quota in it.",
       .needs = NeedsOfStep(Rpc::kStats),
       .run = ReportsTrueUsage,
       .is_for_each_kind = true},
      {.id = "stats.condition",
       .level = Level::kShould,
       .section = "NodeGetVolumeStats",
       .rule = "A volume that has just been published has a normal condition.",
       .needs = {needs::kVolume, needs::Capability("the node's VOLUME_CONDITION")},
       .run = [](Trial& trial) { return ReportsNoTrouble(trial, Rpc::kStats); }},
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
      {.id = "health.succeeds",
       .section = "NodeGetVolumeHealth",
       .rule = "A driver that lists the health call answers OK for a published volume.",
       .needs = NeedsOfStep(Rpc::kHealth),
       .run = [](Trial& trial) { return AnswersWhenPublished(trial, Rpc::kHealth); }},
      {.id = "health.normal",
       .level = Level::kShould,
       .section = "NodeGetVolumeHealth",
       .rule = "A volume that has just been published has no trouble.",
       .needs = NeedsOfStep(Rpc::kHealth),
       .run = [](Trial& trial) { return ReportsNoTrouble(trial, Rpc::kHealth); }},
      {.id = "health.lost-mount",
       .level = Level::kShould,
       .section = "NodeGetVolumeStats, NodeGetVolumeHealth",
       .rule = "A volume whose mounts are gone is not called healthy, in either form.",
       .needs = {needs::kVolume, needs::kHealth, needs::kMounts, needs::kRisk},
       .run = NoticesLostMounts,
       .same_fault_as = {"stats.condition", "stats.other-path"}},
  };
}

}  // namespace csi_shim::conformance
