// How a run copes with a driver that hangs or dies, with a volume that holds data, and with Ctrl-C.
#include <fcntl.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "base/text.h"
#include "base/unique_fd.h"
#include "conformance/bench.h"
#include "conformance/driver/exchange.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

using conformance::Grade;
using conformance::Report;

// Long enough for a call that does not hang, on a busy machine.
const Call kImpatient{.timeout = std::chrono::seconds(4)};

std::vector<std::string> HungCalls(const Bench& bench) {
  const std::string text = ReadText(bench.sandbox / "hung");
  const auto lines = Split(Trim(text), '\n');
  return {lines.begin(), lines.end()};
}

TEST(ConformanceRun, ACallThatHangsIsMadeOnce) {
  const Bench bench("StageHangs");
  const Report report = bench.Run(kImpatient);
  EXPECT_THAT(IdsWith(Grade::kFail, report), ElementsAre("stage.succeeds"));
  EXPECT_THAT(HungCalls(bench), ElementsAre("NodeStageVolume"));
  EXPECT_EQ(OutcomeOf("publish.mounts", report).reason, "NodeStageVolume hung in stage.succeeds");
  EXPECT_EQ(OutcomeOf("repeat.detach", report).grade, Grade::kPass);
  EXPECT_THAT(bench.Remains(), IsEmpty());
}

TEST(ConformanceRun, ADriverThatStopsAnsweringEndsTheRunAndItsVolumeIsReported) {
  const Bench bench("HangsFromFirstPublish");
  const Report report = bench.Run(kImpatient);
  EXPECT_THAT(IdsWith(Grade::kFail, report), ElementsAre("publish.mounts"));
  EXPECT_THAT(HungCalls(bench), SizeIs(2));
  EXPECT_THAT(report.cut_short, HasSubstr("stopped answering"));
  EXPECT_THAT(report.leftovers, Contains(HasSubstr("DeleteVolume")));
  EXPECT_THAT(MountsUnder(bench.options.work_parent), IsEmpty());
}

TEST(ConformanceRun, AVolumeThatHangsIsAbandoned) {
  Bench bench("Plain");
  bench.options.only = {"publish.writable", "data.survives-unpublish"};
  // Opening a FIFO that nobody reads blocks as a dead filesystem does.
  bench.Serve(After(kPublish, [](Exchange& call) {
    const std::string id = call.id();
    const AbsolutePath scratch =
        call.data() / fmt::format("csi-shim-conformance-{}", Split(id, '-').at(1));
    MakeDirectory(scratch);
    mkfifo((scratch / "publish.writable").c_str(), 0600);
  }));
  const Report report = bench.Run(kImpatient);
  EXPECT_THAT(IdsWith(Grade::kFail, report), ElementsAre("publish.writable"));
  EXPECT_THAT(report.cut_short, HasSubstr("access to the volume hung"));
  EXPECT_THAT(bench.Remains(), IsEmpty());
}

TEST(ConformanceRun, ACrashIsOneFailureAndTheDriverIsStartedAgain) {
  Bench bench("CrashesWithoutCapability", /*own_process=*/true);
  bench.options.only = {"arguments", "secrets"};
  const Report report = bench.Run();
  EXPECT_THAT(IdsWith(Grade::kFail, report), ElementsAre("arguments.stage"));
  EXPECT_THAT(OutcomeOf("arguments.stage", report).seen,
              AllOf(HasSubstr("died at NodeStageVolume"), HasSubstr("panic: nil pointer")));
  EXPECT_THAT(IdsWith(Grade::kPass, report),
              testing::IsSupersetOf({"arguments.unstage", "secrets.not-in-output"}));
  EXPECT_EQ(report.cut_short, "");
  EXPECT_THAT(bench.Remains(), IsEmpty());
}

TEST(ConformanceRun, AnInterruptionIsCleanedUpAfter) {
  const Bench bench("PublishMountsAndHangs");
  std::stop_source interruption;
  const std::jthread user([&] {
    EXPECT_TRUE(Eventually([&] { return Exists(bench.sandbox / "hung"); }));
    interruption.request_stop();
  });
  const Report report = bench.Run({.stop = interruption.get_token()});
  EXPECT_THAT(IdsWith(Grade::kFail, report), IsEmpty());
  EXPECT_EQ(report.cut_short, "interrupted");
  EXPECT_THAT(bench.Remains(), IsEmpty());
}

TEST(ConformanceRun, AMountThatCannotBeRemovedIsReportedAndItsVolumeKept) {
  Bench bench("Plain");
  bench.options.only = {"publish.writable"};
  UniqueFd holder;
  bench.Serve(After(kPublish, [&](Exchange& call) {
    holder.Reset(open(call.path().c_str(), O_PATH | O_CLOEXEC));
  }));
  const Report report = bench.Run();
  EXPECT_THAT(report.leftovers,
              AllOf(Contains(HasSubstr("busy")), Contains(HasSubstr("not sent"))));
  EXPECT_THAT(FilesUnder(bench.sandbox / "state"), Contains(HasSubstr("publish.writable")));
}

TEST(ConformanceRun, AnExistingVolumeIsLeftAsItWas) {
  for (const char* quirk : {"DeletesThroughSpaces", "DeletesWhenBusy"}) {
    SCOPED_TRACE(quirk);
    Bench bench(quirk);
    const AbsolutePath data = bench.UseExistingVolume();
    const Report report = bench.Run();
    EXPECT_THAT(Must(SystemDisk().List(data)), ElementsAre("canary"));
    EXPECT_THAT(bench.Remains(), ElementsAre("old"));
    EXPECT_EQ(OutcomeOf("data.survives-detach", report).grade, Grade::kPass);
    EXPECT_THAT(OutcomeOf("paths.spaces", report).reason, HasSubstr("--destructive"));
  }
}

TEST(ConformanceRun, DestructiveAllowsTheRiskyChecks) {
  Bench bench("DeletesThroughSpaces");
  bench.UseExistingVolume();
  bench.options.destructive = true;
  EXPECT_THAT(FirstFailuresOf(bench.Run()), ElementsAre("paths.spaces"));
}

TEST(ConformanceRun, AVolumeIsSparedOnceTheDriverHasLostData) {
  Bench bench("StageFormats");
  bench.UseExistingVolume();
  EXPECT_THAT(OutcomeOf("repeat.stage", bench.Run()).reason, HasSubstr("left alone"));
}

TEST(ConformanceRun, AMadeUpVolumeThatCannotBeUndoneDoesNotSpareTheRealOne) {
  Bench bench("Plain");
  bench.Serve(
      [](Exchange& call) { return call.IsAbout("no-such-volume") ? Broken() : call.forward(); });
  bench.UseExistingVolume();
  bench.options.only = {"unknown-volume.attach", "attach.unknown-node"};
  const Report report = bench.Run();
  EXPECT_THAT(report.leftovers, Contains(HasSubstr("no-such-volume")));
  EXPECT_EQ(OutcomeOf("attach.unknown-node", report).grade, Grade::kPass);
}

TEST(ConformanceRun, WarnsWhenTheLayoutOfTheDisksWouldHideALoss) {
  Bench bench("Plain");
  bench.options.only = {"publish.mounts"};
  EXPECT_THAT(bench.Run().warnings, IsEmpty());
  MountTmpfs(bench.options.work_parent);
  EXPECT_THAT(bench.Run().warnings,
              ElementsAre(HasSubstr("the filesystem at " + bench.sandbox.path().str() + ",")));
}

TEST(ConformanceRun, AnAbnormalConditionOutsideKubeletsPodsIsOnlyAWarning) {
  Bench bench("IsAlwaysDegraded");
  bench.options.only = {"health.normal", "health.succeeds"};
  bench.options.work_parent = bench.sandbox.path();
  const Report report = bench.Run();
  EXPECT_THAT(IdsWith(Grade::kFail, report), IsEmpty());
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("Degraded")));
}

TEST(ConformanceRun, ALeakIsNamedByItsKeyAndASettingIsNone) {
  for (const std::string key : {"region", "accessKey"}) {
    Bench bench("Plain");
    bench.Serve(On(kStage, [&](Exchange& call) {
      const Status status = call.forward();
      return Status(status.error_code(), call.In<v1::NodeStageVolumeRequest>().secrets().at(key));
    }));
    bench.options.only = {"secrets.not-in-errors"};
    bench.options.secrets =
        Secrets(StringMap{{"region", "eu-central-9"}, {"accessKey", "hunter2hunter2"}});
    const Report report = bench.Run();
    EXPECT_THAT(IdsWith(Grade::kFail, report), SizeIs(key == "region" ? 0 : 1));
    EXPECT_THAT(Summarize(report), AllOf(HasSubstr(Quoted(key)), Not(HasSubstr("hunter2")),
                                         Not(HasSubstr("central"))));
  }
}

TEST(ConformanceRun, WithoutAVolumeTheLifeCycleIsSkippedWithAdvice) {
  const Report report = Bench("HasNoController").Run();
  EXPECT_THAT(IdsWith(Grade::kFail, report), IsEmpty());
  EXPECT_THAT(OutcomeOf("publish.mounts", report).reason, HasSubstr("--volume"));
  EXPECT_EQ(OutcomeOf("arguments.publish", report).grade, Grade::kPass);
}

TEST(ConformanceRun, EveryCheckWorksOnRawBlockAndReadOnlyVolumes) {
  SKIP_WITHOUT_ROOT();
  for (const bool block : {true, false}) {
    Bench bench("Plain");
    bench.options.parameters = {{"backing", block ? "loop" : "directory"}};
    bench.options.volume_options.block = block;
    bench.options.target_options.read_only = !block;
    const Report report = bench.Run();
    EXPECT_THAT(IdsWith(Grade::kFail, report), IsEmpty()) << Summarize(report);
    EXPECT_THAT(bench.Remains(), IsEmpty());
  }
}

TEST(ConformanceReport, AFailureSaysAllThatItsAuthorNeeds) {
  Bench bench("NeverReadOnly");
  bench.options.only = {"publish.read-only"};
  const Report report = bench.Run();
  EXPECT_EQ(report.standing(), conformance::Standing::kFail);
  EXPECT_THAT(
      Summarize(report),
      AllOf(HasSubstr("FAIL publish.read-only (must)"), HasSubstr("spec      NodePublishVolume"),
            HasSubstr("expected  a target that rejects writes"),
            HasSubstr("seen      a write succeeded"), HasSubstr("readonly) -> OK"),
            HasSubstr("rerun     csi-shim conformance --only publish.read-only")));

  bench.options.waived = {"publish.read-only"};
  const Report waived = bench.Run();
  EXPECT_EQ(waived.standing(), conformance::Standing::kPass);
  EXPECT_EQ(nlohmann::json::parse(ToJson(waived))["checks"][0]["result"], "waived");
}

TEST(ConformanceReport, HoldsNoSecretThatTheDriverRepeats) {
  Bench bench("QuotesRequests");
  bench.options.only = {"stage", "secrets"};
  bench.options.secrets = Secrets(StringMap{{"key", "hunter2hunter2"}});
  bench.options.volume_options.mount_flags = {"password=swordfish"};
  const Report report = bench.Run();
  ASSERT_THAT(IdsWith(Grade::kFail, report), Contains("secrets.not-in-errors"));
  EXPECT_THAT(
      Summarize(report) + ToJson(report) + ToJunit(report),
      AllOf(HasSubstr("[redacted]"), Not(HasSubstr("hunter2")), Not(HasSubstr("swordfish"))));
}

TEST(ConformanceReport, ADriversTextStaysText) {
  Bench bench("AnswersInMarkup");
  bench.options.only = {"stage"};
  const Report report = bench.Run();
  EXPECT_THAT(ToJunit(report), HasSubstr(R"(&lt;a href=&quot;x&quot;&gt;&amp;\x1b[31m\xff]]&gt;)"));
  EXPECT_THAT(Summarize(report) + ToJunit(report), Not(HasSubstr("\x1b")));
  EXPECT_THAT(nlohmann::json::parse(ToJson(report))["checks"][0]["message"].get<std::string>(),
              HasSubstr("<a href=\"x\">"));
}

}  // namespace
}  // namespace csi_shim::test
