// The command line, and what the looking commands print.
#include "base/text.h"
#include "base/version.h"
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using CommandLine = CommandTest;

TEST_F(CommandLine, BadInputExitsTwoAndChangesNothing) {
  const std::string target = Target("a").str();
  for (const auto& [words, why] : std::vector<std::pair<Words, std::string>>{
           {{"stage", "vol", "--driver", "../x"}, "not a driver name"},
           {{"stage", "vol", "--driver", std::string(64, 'd')}, "not a driver name"},
           {{"stage", std::string(kMaxHandleBytes + 1, 'h')}, "4 KiB"},
           {{"unstage", "bad\xff"}, "not UTF-8"},
           {{"stage", ""}, "empty"},
           {{"unstage", "--path", target}, "not a staging path"},
           {{"unstage", "--path", StagingOf("vol").Parent().str()}, "not a staging path"},
           {{"unstage", "--path", (sandbox() / "x" / StagingOf("vol").RelativeTo(root())).str()},
            "not a staging path"},
           {{"unstage"}, "VOLUME or --path"},
           {{"mount", "vol"}, "TARGET"},
           {{"mount", "vol", ""}, "empty"},
           {{"mount", "vol", target, "--block", "--fs-type", "xfs"}, "raw block"},
           {{"mount", "vol", target, "--access-mode", "sometimes"}, "not an access mode"},
           {{"mount", "vol", target, "--context", "novalue"}, "KEY=VALUE"},
           {{"mount", "vol", target, "--fs-group", "no-such-group"}, "group id"},
           {{"mount", "vol", target, "--timeout", "soon"}, "soon"},
           {{"mount", "vol", target, "--readonly"}, "did you mean --read-only"},
           {{"create", "vol", "--size", "big"}, "big"},
           {{"call", "NodeGetInf"}, "did you mean NodeGetInfo"},
           {{"call", "NodeStageVolume", "{"}, "JSON"},
           {{"moutn"}, "did you mean mount"}}) {
    EXPECT_THAT(ShimOnDriver(words), ExitsSaying(2, why)) << Join(words, " ");
  }
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_FALSE(Exists(root()));
}

TEST_F(CommandLine, AFailureIsOneJsonDocumentWithItsCode) {
  driver().Next(kStage, Fail(Code::kInternal, "bytes \xff\x1b"), "failed");
  driver().Next(kStage, Fail(Code::kUnavailable), "retry");
  for (const auto& [words, code] :
       std::vector<std::pair<Words, std::string>>{{{"stage", "failed"}, "failed"},
                                                  {{"stage"}, "usage"},
                                                  {{"mount", "vol", root().str()}, "refused"},
                                                  {{"stage", "retry"}, "retry"}}) {
    const Json document = JsonOf(ShimOnDriver(Words{"--json"} + words));
    EXPECT_EQ(document.at("error").at("code"), code);
    EXPECT_NE(document.at("error").at("message"), "");
  }
}

TEST_F(CommandLine, ListHasTheFixedKeysAndAnAlignedTable) {
  ASSERT_THAT(Mount("vol", "a", {"--read-only"}), Exits(0));
  ASSERT_THAT(Stage("a longer\nhandle"), Exits(0));
  const Json expected = {{"driver", "scripted.example"},
                         {"volume", "vol"},
                         {"uniqueName", "kubernetes.io/csi/scripted.example^vol"},
                         {"stagingPath", StagingOf("vol").str()},
                         {"state", "staged"},
                         {"attached", true},
                         {"inUse", true},
                         {"targets", Json::array({{{"path", Target("a").str()},
                                                   {"state", "published"},
                                                   {"readOnly", true},
                                                   {"owner", "manual"}}})}};
  const Json listed = Listed("vol");
  const Json inspected = JsonOf(Shim({"inspect", "vol", "--json"}));
  for (const auto& [key, value] : expected.items()) {
    EXPECT_EQ(listed.at(key), value);
    EXPECT_EQ(inspected.at(key), value);
  }

  const std::string table = Shim({"list"}).out;
  const auto rows = Split(Trim(table), '\n');
  ASSERT_THAT(rows, SizeIs(3));
  EXPECT_EQ(rows[1].find("staged"), rows[0].find("STATE"));
  EXPECT_EQ(rows[2].find("staged"), rows[0].find("STATE"));
}

TEST_F(CommandLine, StatsShowsUsageAndCondition) {
  StartDriver({.ailment = "the share is degraded"});
  EXPECT_THAT(ShimOnDriver({"stats", "vol"}), ExitsSaying(3, "not staged"));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_THAT(Shim({"stats", "vol"}), ExitsSaying(0, "abnormal: the share is degraded"));
  EXPECT_EQ(JsonOf(Shim({"stats", "vol", "--json"}))["bytes"],
            Json({{"total", 1000}, {"used", 300}, {"available", 700}}));
  EXPECT_EQ(driver().Calls(kStats).at(0).target_path, Target("a").str());
}

TEST_F(CommandLine, CallTakesJsonFromStandardInputAndGivesJson) {
  StartDriver({.largest_page = 5});
  for (const char* volume : {"a", "b", "c"}) driver().SetAttached(volume, true);
  const Json page = JsonOf(RunToEnd(Words{"sh", "-c", R"(echo '{"max_entries": 2}' | "$@")", "sh"} +
                                    OnDriver({"call", "ListVolumes", "-"})));
  EXPECT_THAT(page.at("entries"), SizeIs(2));
  EXPECT_EQ(page.at("entries")[1]["status"]["publishedNodeIds"], Json({"node-1"}));
  EXPECT_EQ(page.at("nextToken"), "c");
}

}  // namespace
}  // namespace csi_shim::test
