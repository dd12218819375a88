// What fails a run, and that every form of the report says the same.
#include <nlohmann/json.hpp>

#include "conformance/bench.h"
#include "conformance/driver/exchange.h"

namespace csi_shim::test {
namespace {

using conformance::Grade;

ProgramResult ExpectVerdict(const Bench& bench, const Words& words, int exit_code) {
  const AbsolutePath junit = bench.sandbox / "results.xml";
  const std::string verdict = exit_code == 0 ? "pass" : exit_code == 1 ? "fail" : "incomplete";
  const ProgramResult as_json =
      RunToEnd(bench.Command(words + Words{"--json", "--junit", junit.str()}));
  EXPECT_THAT(as_json, Exits(exit_code));
  EXPECT_EQ(JsonOf(as_json).at("verdict"), verdict);
  const std::string xml = ReadText(junit);
  EXPECT_EQ(xml.find(R"(failures="0" errors="0")") != xml.npos, exit_code == 0) << xml;
  EXPECT_EQ(xml.find("<failure") == xml.npos && xml.find("<error") == xml.npos, exit_code == 0)
      << xml;
  ProgramResult as_text = RunToEnd(bench.Command(words));
  EXPECT_THAT(as_text, ExitsSaying(exit_code, "\nVerdict: " + verdict));
  return as_text;
}

TEST(ConformanceVerdict, AShouldFailsOnlyAStrictRun) {
  const Bench bench("DropsMountFlags");
  EXPECT_THAT(ExpectVerdict(bench, {"--only", "publish.mount-flags"}, 0).out,
              HasSubstr("1 failed (0 must)"));
  ExpectVerdict(bench, {"--only", "publish.mount-flags", "--strict"}, 1);
}

TEST(ConformanceVerdict, ARunThatCheckedNothingDoesNotPass) {
  const Bench bench("HasNoController");
  EXPECT_THAT(
      ExpectVerdict(bench, {"--only", "data"}, 4).out,
      AllOf(HasSubstr("nothing was checked"), HasSubstr("must): the driver cannot create")));
  EXPECT_THAT(ExpectVerdict(bench, {"--only", "node", "--skip", "node"}, 4).out,
              HasSubstr("3 (2 must): left out"));
}

TEST(ConformanceVerdict, AMustThatIsBlockedFailsTheRunUnlessTheFaultIsWaived) {
  const Bench bench("TripsOverOldSocket", /*own_process=*/true);
  const Words words = {"--driver-command", bench.options.driver_command,
                       "--only",           "restart.comes-back",
                       "--only",           "restart.repeat"};
  EXPECT_THAT(ExpectVerdict(bench, words, 1).out,
              HasSubstr("1 (1 must): blocked by restart.comes-back"));
  ExpectVerdict(bench, words + Words{"--waive", "restart.comes-back"}, 0);
}

TEST(ConformanceVerdict, AWaiverCoversNoOtherChecksOwnFailure) {
  const Bench bench("UnpublishLosesData");
  EXPECT_THAT(
      ExpectVerdict(
          bench, {"--only", "data.survives-unpublish", "--only", "paths.spaces", "--waive", "data"},
          1)
          .out,
      AllOf(HasSubstr("FAIL paths.spaces"), HasSubstr("see also  data.survives-unpublish")));
}

TEST(ConformanceVerdict, AnotherFailureOfABrokenStepIsNotBlocked) {
  Bench bench("Plain");
  bench.Serve(
      On(kStage, [](Exchange& call) { return call.IsAbout("repeat") ? Absent() : Broken(); }));
  bench.options.only = {"stage", "publish.mounts", "repeat.stage", "arguments.stage"};
  const conformance::Report report = bench.Run();
  EXPECT_THAT(IdsWith(Grade::kFail, report),
              ElementsAre("stage.succeeds", "repeat.stage", "arguments.stage"));
  EXPECT_EQ(OutcomeOf("publish.mounts", report).omission, conformance::Omission::kBlocked);
}

TEST(ConformanceVerdict, StatsThatAlwaysFailFailTheRun) {
  ExpectVerdict(Bench("ListsStatsButHasNone"), {"--only", "stats"}, 1);
}

TEST(ConformanceVerdict, AnUnhealthyDriverDoesNotPass) {
  Bench bench("Plain");
  bench.Serve(Miscodes("Probe", grpc::OK, grpc::FAILED_PRECONDITION));
  ExpectVerdict(bench, {"--only", "identity"}, 4);
}

TEST(ConformanceVerdict, WithABaselineOnlyWhatIsNewFails) {
  Bench bench("NeverReadOnly");
  const AbsolutePath file = bench.sandbox / "baseline.json";
  const Words words = {"--only", "publish.read-only", "--only", "repeat.delete"};
  const Words with_baseline = words + Words{"--baseline", file.str()};
  WriteText(file, RunToEnd(bench.Command(words + Words{"--json"})).out);
  WriteText(file, RunToEnd(bench.Command(with_baseline + Words{"--json"})).out);
  EXPECT_THAT(ExpectVerdict(bench, with_baseline, 0).out, HasSubstr("1 waived"));
  bench.Serve(QuirkNamed("SecondDeleteFails").behaviour);
  EXPECT_THAT(ExpectVerdict(bench, with_baseline, 1).out,
              HasSubstr("passes now: publish.read-only"));

  for (const char* text :
       {"", "{", R"({"checks": 1})", R"({"checks": [{"id": "a"}]})", "<testsuites/>"}) {
    WriteText(file, text);
    EXPECT_THAT(RunToEnd(bench.Command(with_baseline)), ExitsSaying(2, "--baseline")) << text;
  }
}

}  // namespace
}  // namespace csi_shim::test
