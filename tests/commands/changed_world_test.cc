// What was true when a record was written need not be true now.
#include <sched.h>
#include <unistd.h>

#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using ChangedWorld = CommandTest;

TEST_F(ChangedWorld, AVolumeThatIsOnlyCreatedFollowsItsServer) {
  StartDriver({.volume_context = {{"server", "old"}, {"share", "/a"}}});
  ASSERT_THAT(ShimOnDriver({"create", "vol"}), Exits(0));
  driver().Next(kAttach, Fail(Code::kNotFound));
  ASSERT_THAT(Mount("vol", "a", {"--context", "server=typo"}), Exits(1));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_EQ(driver().Calls(kStage).back().context.at("server"), "old");
  EXPECT_THAT(Mount("vol", "b", {"--context", "server=new"}), ExitsSaying(3, "conflicts"));
  ASSERT_THAT(Umount("a"), Exits(0));

  for (const Words& options : {Words{"--context", "server=new"}, Words{}}) {
    ASSERT_THAT(Mount("vol", "a", options), Exits(0));
    EXPECT_EQ(driver().Calls(kStage).back().context,
              (StringMap{{"server", "new"}, {"share", "/a"}}));
    ASSERT_THAT(Umount("a"), Exits(0));
  }
}

TEST_F(ChangedWorld, BuiltInVolumesComeBackOnAHostWithAnotherName) {
  SKIP_WITHOUT_ROOT();
  ASSERT_EQ(unshare(CLONE_NEWUTS), 0);
  for (const std::string backing : {"loop", "directory"}) {
    ASSERT_THAT(Shim({"create", backing, "--driver", "loop", "--size", "16Mi", "--parameter",
                      "backing=" + backing}),
                Exits(0));
    ASSERT_THAT(Shim({"mount", backing, Target(backing).str()}), Exits(0));
    WriteText(Target(backing) / kCanary, backing);
  }
  sandbox().Reboot();
  ASSERT_EQ(sethostname("renamed", 7), 0);
  for (const std::string backing : {"loop", "directory"}) {
    EXPECT_THAT(Shim({"mount", backing, Target(backing).str()}), Exits(0));
    EXPECT_EQ(VolumeAt(Target(backing)), backing);
    EXPECT_THAT(Umount(backing), Exits(0));
    EXPECT_THAT(Shim({"delete", backing}), Exits(0));
  }
  EXPECT_THAT(sandbox().LoopDevices(), IsEmpty());
}

TEST_F(ChangedWorld, TheHintsLeadFromAnOldNodeIdToTheNewOne) {
  ASSERT_THAT(ShimOnDriver({"attach", "vol"}), Exits(0));
  ASSERT_THAT(Stage("vol"), Exits(0));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  ASSERT_THAT(Mount("vol", "b"), Exits(0));
  sandbox().Reboot();
  StartDriver({.node_id = "node-2"});
  for (const char* command : {"umount", "umount", "unstage", "detach"}) {
    const ProgramResult refused = Mount("vol", "a");
    ASSERT_THAT(refused,
                AllOf(ExitsSaying(3, "now calls this node node-2"), ExitsSaying(3, command)));
    ASSERT_THAT(RunAdvice(refused), Exits(0));
  }
  EXPECT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_EQ(driver().Calls(kDetach).at(0).node_id, "node-1");
  EXPECT_EQ(driver().Calls(kAttach).at(0).node_id, "node-2");
}

}  // namespace
}  // namespace csi_shim::test
