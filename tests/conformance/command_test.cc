#include "support/command.h"

#include <csignal>
#include <nlohmann/json.hpp>

#include "conformance/bench.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

Words ConformanceWords(const Sandbox& sandbox, const Words& words) {
  MakeDirectory(sandbox / "w");
  return ShimWords(sandbox / "root",
                   Words{"conformance", "--work-dir", (sandbox / "w").str()} + words);
}

Words Against(const Bench& bench, const Words& words) {
  return ConformanceWords(bench.sandbox, Words{"--endpoint", bench.options.endpoint.str(),
                                               "--parameter", "backing=directory"} +
                                             words);
}

// The ids of the checks that did not pass, each of which has to be a skip.
Words SkipsOfBuiltInDriver(const std::string& backing) {
  const Sandbox sandbox;
  const ProgramResult result =
      RunToEnd(ConformanceWords(sandbox, {"--driver", "loop", "--parameter", "backing=" + backing,
                                          "--size", "32Mi", "--json"}));
  EXPECT_THAT(result, Exits(0));
  EXPECT_THAT(Must(SystemDisk().List(sandbox / "w")), IsEmpty());
  EXPECT_THAT(sandbox.LoopDevices(), IsEmpty());
  const nlohmann::json report = JsonOf(result);
  Words skipped;
  for (const auto& check : report.at("checks")) {
    if (check.at("result") == "pass") continue;
    EXPECT_EQ(check.at("result"), "skip") << check;
    skipped.push_back(check.at("id"));
  }
  return skipped;
}

TEST(ConformanceCommand, TheBuiltInDriverPassesOnLoopDevices) {
  SKIP_WITHOUT_ROOT();
  EXPECT_THAT(SkipsOfBuiltInDriver("loop"), ElementsAre("conflict.attach", "attach.limit"));
}

TEST(ConformanceCommand, TheBuiltInDriverPassesOnDirectories) {
  EXPECT_THAT(SkipsOfBuiltInDriver("directory"),
              testing::IsSubsetOf({"conflict.attach", "attach.limit", "block.device", "block.data",
                                   "block.read-only", "publish.mount-group", "expand.grows"}));
}

TEST(ConformanceCommand, OnlyAMustThatIsNotWaivedExitsWithOne) {
  const Bench must("NeverReadOnly");
  const AbsolutePath junit = must.sandbox / "results.xml";
  EXPECT_THAT(RunToEnd(Against(must, {"--only", "publish", "--junit", junit.str()})),
              ExitsSaying(1, "FAIL publish.read-only (must)"));
  EXPECT_THAT(ReadText(junit), AllOf(HasSubstr(R"(failures="1")"), HasSubstr("<failure type=")));
  EXPECT_THAT(RunToEnd(Against(must, {"--only", "publish", "--waive", "publish.read-only"})),
              ExitsSaying(0, "1 waived"));

  const Bench should("DropsMountFlags");
  EXPECT_THAT(RunToEnd(Against(should, {"--only", "publish"})),
              ExitsSaying(0, "1 failed (0 must)"));
}

TEST(ConformanceCommand, TheRerunCommandRunsJustThatCheck) {
  const Bench bench("NeverReadOnly", /*own_process=*/true);
  const nlohmann::json first = JsonOf(
      RunToEnd(Against(bench, {"--driver-command", bench.options.driver_command, "--only",
                               "publish.read-only", "--only", "restart.comes-back", "--json"})));
  const std::string rerun = first.at("checks").at(0).at("rerun");
  EXPECT_THAT(RunToEnd({"sh", "-c", rerun}, {"PATH=" + BuiltProgram("")}),
              ExitsSaying(1, "0 passed, 1 failed"));
}

TEST(ConformanceCommand, CtrlCCleansUpAndStillReports) {
  const Bench bench("PublishMountsAndHangs");
  Background run(Against(bench, {"--only", "publish", "--json"}));
  ASSERT_TRUE(Eventually([&] { return Exists(bench.sandbox / "hung"); }));
  const ProgramResult result = run.Stop(SIGINT);
  EXPECT_THAT(result, Exits(4));
  EXPECT_EQ(JsonOf(result).at("incomplete"), "interrupted");
  EXPECT_THAT(bench.Remains(), IsEmpty());
}

TEST(ConformanceCommand, RefusesAVolumeThatIsInUse) {
  const Sandbox sandbox;
  const auto shim = [&](const Words& words) {
    return RunToEnd(ShimWords(sandbox / "root", words));
  };
  const std::string target = (sandbox / "target").str();
  ASSERT_THAT(shim({"create", "data", "--driver", "loop", "--size", "32Mi"}), Exits(0));
  ASSERT_THAT(shim({"mount", "data", target}), Exits(0));
  const Words check = ConformanceWords(
      sandbox, {"--driver", "loop", "--volume", "data", "--only", "publish.writable"});
  EXPECT_THAT(RunToEnd(check), ExitsSaying(3, "in use"));
  ASSERT_THAT(shim({"umount", target}), Exits(0));
  EXPECT_THAT(RunToEnd(check), ExitsSaying(0, "1 passed"));
}

TEST(ConformanceCommand, ListsTheChecksWithNoDriver) {
  const Sandbox sandbox;
  EXPECT_THAT(RunToEnd(ConformanceWords(sandbox, {"--list"})), ExitsSaying(0, "paths.spaces"));
  EXPECT_THAT(JsonOf(RunToEnd(ConformanceWords(sandbox, {"--list", "--json"}))).at("checks"),
              SizeIs(Must(conformance::ListChecks()).size()));
}

TEST(ConformanceCommand, SaysWhatIsWrongWithItsInput) {
  const Bench bench("Plain");
  const std::string absent = (bench.sandbox / "absent/csi.sock").str();
  const auto with = [&](const Words& words) { return RunToEnd(Against(bench, words)); };
  EXPECT_THAT(RunToEnd(ConformanceWords(bench.sandbox, {})), ExitsSaying(2, "--endpoint"));
  EXPECT_THAT(with({"--only", "paths.space"}), ExitsSaying(2, "did you mean paths.spaces?"));
  EXPECT_THAT(with({"--junit", absent}), ExitsSaying(2, absent));
  EXPECT_THAT(with({"--work-dir", absent}), ExitsSaying(2, "--work-dir"));
  EXPECT_THAT(with({"--driver", "another"}), ExitsSaying(3, "is \"loop.csi-shim\""));
  EXPECT_THAT(with({"--driver-command", "true"}), ExitsSaying(3, "already listens"));
  EXPECT_THAT(with({"--endpoint", absent}), ExitsSaying(4, absent));
  EXPECT_THAT(with({"--endpoint", absent, "--driver-command", "echo no config; exit 7"}),
              AllOf(ExitsSaying(4, "exited with 7"), ExitsSaying(4, "no config")));
}

}  // namespace
}  // namespace csi_shim::test
