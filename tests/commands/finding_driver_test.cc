// How a command finds its driver, and what it does when it cannot.
#include <sys/stat.h>

#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using FindingADriver = CommandTest;

TEST_F(FindingADriver, EverySpellingOfAnEndpointWorks) {
  const std::string path = driver().socket().str();
  for (const std::string& endpoint : {path, "unix:" + path, "unix://" + path}) {
    EXPECT_THAT(Shim({"call", "NodeGetInfo", "--endpoint", endpoint}), ExitsSaying(0, "node-1"));
  }
  EXPECT_THAT(RunToEnd({BuiltProgram("csi-shim"), "stage", "vol"},
                       {"CSI_ENDPOINT=" + path, "CSI_SHIM_ROOT=" + root().str()}),
              Exits(0));
  EXPECT_TRUE(Exists(RecordOf("vol")));
}

TEST_F(FindingADriver, ASocketPathOfAnyLengthWorks) {
  const ScriptedDriver far(sandbox() / std::string(200, 'd') / "csi.sock", sandbox() / "far");
  EXPECT_THAT(Shim({"stage", "vol", "--endpoint", far.endpoint()}), Exits(0));
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(far.Changes(), ElementsAre(kStage, kUnstage));
}

TEST_F(FindingADriver, ANameIsEnoughForOneThatIsRegisteredOrUnderPlugins) {
  driver().Register(layout().Registrations());
  const ScriptedDriver plain(layout().Plugins() / "folder/csi.sock", sandbox() / "plain",
                             {.name = "plain.example"});
  // The search gives each socket only a moment, which a busy machine can miss.
  for (const std::string& name : {driver().name(), plain.name()}) {
    EXPECT_TRUE(
        Eventually([&] { return Shim({"stage", "vol", "--driver", name}).exit_code == 0; }));
  }
  EXPECT_THAT(driver().Changes(), ElementsAre(kStage));
  EXPECT_THAT(plain.Changes(), ElementsAre(kStage));
  EXPECT_FALSE(driver().IsRegistered());

  EXPECT_THAT(Unstage("vol"), ExitsSaying(2, "several drivers"));
  EXPECT_THAT(Shim({"stage", "vol", "--driver", "absent.example"}), ExitsSaying(4, "no driver"));
}

TEST_F(FindingADriver, ADeadOrMissingSocketFailsAtOnceAndLeavesNothing) {
  const AbsolutePath dead = sandbox() / "dead.sock";
  ASSERT_EQ(mknod(dead.c_str(), S_IFSOCK | 0600, 0), 0);
  WriteText(sandbox() / "file", "");
  for (const AbsolutePath& socket : {dead, sandbox() / "missing.sock", sandbox() / "file"}) {
    // Waiting for this timeout would outlast the test's patience.
    EXPECT_THAT(Shim({"stage", "vol", "--driver", "some.example", "--endpoint", socket.str(),
                      "--timeout", "1h"}),
                ExitsSaying(4, socket.str()));
  }
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(FindingADriver, AnotherDriversSocketIsNeverSentTheVolume) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  StartDriver({.name = "impostor.example"});
  EXPECT_THAT(Unstage("vol"), ExitsSaying(3, "impostor.example"));
  EXPECT_THAT(ShimOnDriver({"unstage", "vol"}), Exits(3));
  EXPECT_THAT(Stage("new", {"--driver", "scripted.example"}), Exits(3));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
}

TEST_F(FindingADriver, OneWithAnInvalidNameGetsNoDirectory) {
  StartDriver({.name = "../escape"});
  EXPECT_THAT(Stage("vol"), ExitsSaying(1, "no valid name"));
  EXPECT_FALSE(Exists(root()));
}

TEST_F(FindingADriver, DriversShowsCapabilitiesAndReadiness) {
  driver().Register(layout().Registrations());
  const auto shown = [&] {
    const Json document = JsonOf(Shim({"drivers", "--json"}));
    for (const Json& entry : document.at("drivers")) {
      if (entry["name"] == driver().name()) return entry;
    }
    return Json();
  };
  Json entry;
  ASSERT_TRUE(Eventually([&] { return (entry = shown())["ready"] == true; })) << entry;
  EXPECT_EQ(entry["kind"], "csi");
  EXPECT_EQ(entry["endpoint"], driver().endpoint());
  EXPECT_EQ(entry["nodeId"], "node-1");
  EXPECT_THAT(entry["capabilities"].get<Words>(),
              AllOf(Contains("STAGE_UNSTAGE_VOLUME"), Contains("PUBLISH_UNPUBLISH_VOLUME")));
  driver().Always(kProbe, Fail(Code::kFailedPrecondition));
  EXPECT_TRUE(Eventually([&] { return shown()["ready"] == false; }));
}

TEST_F(FindingADriver, WhileAKubeletRunsOnlyLookingIsAllowed) {
  const ScriptedDriver kubelet(layout().KubeletSocket(), sandbox() / "unused");
  EXPECT_THAT(Mount("vol", "a"), ExitsSaying(3, "--ignore-kubelet"));
  EXPECT_THAT(Unstage("vol"), Exits(3));
  EXPECT_THAT(Shim({"list"}), Exits(0));
  EXPECT_THAT(Mount("vol", "a", {"--ignore-kubelet"}), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
