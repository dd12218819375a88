#include "support/command.h"

#include <csignal>
#include <nlohmann/json.hpp>

#include "conformance/bench.h"
#include "conformance/driver/exchange.h"
#include "conformance/driver_process.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

Words ConformanceWords(const Sandbox& sandbox, const Words& words) {
  MakeDirectory(sandbox / "w");
  return ShimWords(sandbox / "root",
                   Words{"conformance", "--work-dir", (sandbox / "w").str()} + words);
}

// Each check has to pass or be skipped. Gives those that are skipped for other than a capability.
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
    if (!check.at("message").get<std::string>().starts_with("the driver lacks "))
      skipped.push_back(check.at("id"));
  }
  return skipped;
}

TEST(ConformanceCommand, TheBuiltInDriverPassesOnLoopDevices) {
  SKIP_WITHOUT_ROOT();
  EXPECT_THAT(SkipsOfBuiltInDriver("loop"),
              testing::IsSubsetOf({"kubelet.inline", "kubelet.selinux-label", "attach.limit",
                                   "helper.teardown", "helper.repeat"}));
}

TEST(ConformanceCommand, TheBuiltInDriverPassesOnDirectories) {
  EXPECT_THAT(SkipsOfBuiltInDriver("directory"),
              testing::IsSubsetOf({"conflict.fs-type", "kubelet.inline", "kubelet.selinux-label",
                                   "kubelet.aborted-filesystem", "attach.limit", "block.device",
                                   "block.data", "block.read-only", "block.own-filesystem",
                                   "publish.mount-group", "data.held-filesystem",
                                   "stage.mount-flags", "helper.teardown", "helper.repeat"}));
}

TEST(ConformanceCommand, KillsTheDriversHelpersAndNobodyElse) {
  const Sandbox sandbox;
  const std::string name = (sandbox / "volume").str();
  Background bystander({"sh", "-c", "sleep 600; exit", name});
  // One has left its parent, and the other has no environment.
  const std::string sleeps =
      fmt::format("sh -c 'echo >>$0; while [ -e $0 ]; do sleep 0.1; done' {}", name);
  conformance::DriverProcess driver(
      {{fmt::format("(setsid {0} &); env -i {0} & exec {1} --root {2} loop-driver", sleeps,
                    BuiltProgram("csi-shim"), sandbox / "root"),
        {sandbox / "csi.sock"}}});
  Must(driver.Start({}));
  ASSERT_TRUE(Eventually(
      [&] { return Exists(sandbox / "volume") && ReadText(sandbox / "volume").size() == 2; }));
  EXPECT_GE(Must(driver.KillHelpersNaming({name})), 2);
  EXPECT_TRUE(bystander.IsRunning());
}

TEST(ConformanceCommand, OnlyAMustThatIsNotWaivedExitsWithOne) {
  const Bench must("NeverReadOnly");
  const AbsolutePath junit = must.sandbox / "results.xml";
  EXPECT_THAT(RunToEnd(must.Command({"--only", "publish", "--junit", junit.str()})),
              ExitsSaying(1, "FAIL publish.read-only (must)"));
  EXPECT_THAT(ReadText(junit), AllOf(HasSubstr(R"(failures="1")"), HasSubstr("<failure type=")));
  EXPECT_THAT(RunToEnd(must.Command({"--only", "publish", "--waive", "publish.read-only"})),
              ExitsSaying(0, "1 waived"));

  const Bench should("DropsMountFlags");
  EXPECT_THAT(RunToEnd(should.Command({"--only", "publish"})), ExitsSaying(0, "1 failed (0 must)"));
}

TEST(ConformanceCommand, TheRerunCommandRunsJustThatCheck) {
  const Bench bench("NeverReadOnly", /*own_process=*/true);
  const nlohmann::json first = JsonOf(
      RunToEnd(bench.Command({"--driver-command", bench.options.driver_command, "--only",
                              "publish.read-only", "--only", "restart.comes-back", "--json"})));
  const std::string rerun = first.at("checks").at(0).at("rerun");
  EXPECT_THAT(RunToEnd({"sh", "-c", rerun}, {"PATH=" + BuiltProgram("")}),
              ExitsSaying(1, "0 passed, 1 failed"));
}

ProgramResult Paste(const std::string& line, const Words& environment = {}) {
  return RunToEnd({"bash", "-c", fmt::format("PATH={}:$PATH; {}", BuiltProgram(""), line)},
                  environment);
}

TEST(ConformanceCommand, HiddenValuesAreVariablesInTheRerunUnlessRevealed) {
  const Bench bench("NeverReadOnly");
  WriteText(bench.sandbox / "secrets", "user=only\nkey=hunter2hunter2\n");
  const Words words = {
      "--only",       "publish.read-only",    "--context", "server=nas.example",
      "--mount-flag", "x-password=swordfish", "--secrets", (bench.sandbox / "secrets").str(),
      "--json"};
  const ProgramResult hidden = RunToEnd(bench.Command(words));
  EXPECT_THAT(hidden.out, Not(testing::ContainsRegex("nas.example|swordfish|hunter2")));
  const std::string rerun = JsonOf(hidden)["checks"][0]["rerun"];
  EXPECT_THAT(Paste(rerun), ExitsSaying(127, "HIDDEN_1"));
  EXPECT_THAT(Paste(rerun, {"HIDDEN_1=swordfish", "HIDDEN_2=nas.example"}),
              ExitsSaying(1, "0 passed, 1 failed"));

  const ProgramResult shown = RunToEnd(bench.Command(words + Words{"--reveal"}));
  EXPECT_THAT(shown.out, Not(HasSubstr("hunter2")));
  EXPECT_THAT(JsonOf(shown)["checks"][0]["requests"].back(),
              testing::ResultOf(
                  [](const auto& one) { return one.dump(); },
                  AllOf(HasSubstr("nas.example"), HasSubstr("swordfish"), HasSubstr("--secrets"))));
  EXPECT_THAT(Paste(JsonOf(shown)["checks"][0]["rerun"]), ExitsSaying(1, "0 passed, 1 failed"));
}

TEST(ConformanceCommand, AKeptFailureTakesItsRequestsAgainAndItsUndo) {
  for (const std::string fault : {"NeverReadOnly", "KeepsATargetReadOnly"}) {
    const Bench bench(fault);
    const nlohmann::json check = JsonOf(RunToEnd(
        bench.Command({"--only", QuirkNamed(fault).check, "--keep", "--json"})))["checks"][0];
    EXPECT_THAT(MountsUnder(bench.options.work_parent), SizeIs(2));
    EXPECT_THAT(Paste(check["requests"].back()), Exits(0));
    for (const std::string command : check["undo"])
      EXPECT_THAT(Paste(command), Exits(0)) << command;
    EXPECT_THAT(bench.Remains(), ElementsAre(testing::StartsWith("conformance-")));
  }
}

TEST(ConformanceCommand, AFailureHasTheDriversLogOfThatCheckAlone) {
  Bench bench("Plain");
  const AbsolutePath log = bench.sandbox / "driver.log";
  const AbsolutePath junit = bench.sandbox / "results.xml";
  WriteText(log, "");
  bench.Serve(Before(kPublish, [&](Exchange& call) {
    call.In<v1::NodePublishVolumeRequest>().set_readonly(false);
    WriteText(log,
              ReadText(log) + "<logged> " + call.id().substr(call.id().find("publish")) + "\n");
  }));
  const ProgramResult result = RunToEnd(
      bench.Command({"--only", "publish", "--driver-log", log.str(), "--junit", junit.str()}));
  EXPECT_THAT(result.out, HasSubstr("  log       <logged> publish-read-only-a\n  rerun"));
  EXPECT_THAT(ReadText(junit),
              HasSubstr("<system-out>&lt;logged&gt; publish-read-only-a</system-out>"));
}

TEST(ConformanceCommand, CtrlCCleansUpAndStillReports) {
  const Bench bench("PublishMountsAndHangs");
  Background run(bench.Command({"--only", "publish", "--json"}));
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
  const auto with = [&](const Words& words) { return RunToEnd(bench.Command(words)); };
  EXPECT_THAT(RunToEnd(ConformanceWords(bench.sandbox, {})), ExitsSaying(2, "--endpoint"));
  EXPECT_THAT(with({"--only", "paths.space"}), ExitsSaying(2, "did you mean paths.spaces?"));
  EXPECT_THAT(with({"--skip", "path"}), ExitsSaying(2, "no check"));
  EXPECT_THAT(with({"--seed", "-1"}), ExitsSaying(2, "--seed"));
  EXPECT_THAT(with({"--driver-log", absent}), ExitsSaying(2, absent));
  EXPECT_THAT(with({"--driver", "example/nfs"}), ExitsSaying(2, "covers CSI drivers only"));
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
