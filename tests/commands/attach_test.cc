// The direct attach layer.
#include <list>

#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

class Attaching : public CommandTest {
 protected:
  ProgramResult Attach(const std::string& volume, const Words& more = {}) {
    return ShimOnDriver(Words{"attach", volume} + more);
  }
  AbsolutePath AttachmentOf(const std::string& volume) { return OwnFile(volume, "attachment"); }
};

TEST_F(Attaching, ItsContextIsPassedOnAndAloneItIsNoUse) {
  ASSERT_THAT(Attach("vol"), Exits(0));
  EXPECT_EQ(Listed("vol")["state"], "attached");
  EXPECT_THAT(VolumesInUse(), IsEmpty());

  ASSERT_THAT(Shim({"stage", "vol"}), Exits(0));
  ASSERT_THAT(Shim({"publish", "vol", Target("a").str()}), Exits(0));
  EXPECT_EQ(driver().Calls(kAttach).at(0).node_id, "node-1");
  EXPECT_EQ(driver().Calls(kStage).at(0).publish_context, driver().setup().publish_context);
  EXPECT_EQ(driver().Calls(kPublish).at(0).publish_context, driver().setup().publish_context);
}

TEST_F(Attaching, DetachWaitsUntilTheVolumeIsFreeAndNamesTheNode) {
  ASSERT_THAT(Attach("vol"), Exits(0));
  ASSERT_THAT(Stage("vol"), Exits(0));
  EXPECT_THAT(Shim({"detach", "vol"}), ExitsSaying(3, "in use"));
  EXPECT_THAT(Shim({"detach", "vol", "--force"}), ExitsSaying(3, "in use"));
  ASSERT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(Shim({"delete", "vol"}), ExitsSaying(3, "it is attached"));

  EXPECT_THAT(Shim({"detach", "vol"}), Exits(0));
  EXPECT_EQ(driver().Calls(kDetach).at(0).node_id, "node-1");
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kUnstage, kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Attaching, NoCallIsSentWithAnEmptyNodeId) {
  StartDriver({.node_id = ""});
  EXPECT_THAT(Attach("vol"), ExitsSaying(1, "empty node id"));
  EXPECT_THAT(NewChanges(), IsEmpty());

  StartDriver({});
  ASSERT_THAT(Attach("vol"), Exits(0));
  Json record = BodyOf(AttachmentOf("vol"));
  record["nodeId"] = "";
  for (const std::string& damaged : {record.dump(), std::string()}) {
    WriteText(AttachmentOf("vol"), damaged);
    EXPECT_THAT(Shim({"detach", "vol"}), ExitsSaying(3, "attachment record is unreadable"));
  }
  EXPECT_EQ(driver().Count(kDetach), 0);
  EXPECT_THAT(Attach("vol"), Exits(0));
  EXPECT_THAT(Shim({"detach", "vol"}), Exits(0));
}

TEST_F(Attaching, ASeparateControllerIsRemembered) {
  StartDriver({.has_controller = false});
  const ScriptedDriver controller(sandbox() / "controller.sock", sandbox() / "storage",
                                  {.node_id = "never-asked", .has_node = false});
  ASSERT_THAT(Mount("vol", "a", {"--controller-endpoint", controller.endpoint()}), Exits(0));
  EXPECT_THAT(Umount("a"), Exits(0));

  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kPublish, kUnpublish, kUnstage));
  EXPECT_THAT(controller.Changes(), ElementsAre(kAttach, kDetach));
  EXPECT_EQ(controller.Calls(kDetach).at(0).node_id, "node-1");
}

TEST_F(Attaching, AControllerThatIsNamedAfterTheMountServesAfterAReboot) {
  StartDriver({.has_controller = false});
  const ScriptedDriver controller(sandbox() / "controller.sock", sandbox() / "storage", {});
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  ASSERT_THAT(Attach("vol", {"--controller-endpoint", controller.endpoint()}), Exits(0));
  sandbox().Reboot();

  EXPECT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_THAT(controller.Changes(), ElementsAre(kAttach, kAttach));
}

TEST_F(Attaching, TheNodesLimitHoldsAgainstProcessesThatRace) {
  StartDriver({.max_volumes = 2});
  std::list<Background> processes;
  for (const char* volume : {"a", "b", "c", "d", "e", "f"}) {
    processes.emplace_back(MountWords(volume, volume));
  }
  int refused = 0;
  for (Background& process : processes) {
    refused += testing::Value(process.Finish(), ExitsSaying(3, "attach limit of 2")) ? 1 : 0;
  }
  EXPECT_EQ(refused, 4);
  EXPECT_EQ(driver().Count(kAttach), 2);
  ASSERT_THAT(VolumesInUse(), SizeIs(2));
  ASSERT_THAT(Umount(VolumesInUse().front()), Exits(0));
  EXPECT_THAT(Attach("g"), Exits(0));
}

TEST_F(Attaching, OneFromAnEarlierBootIsNotPassedOn) {
  ASSERT_THAT(Attach("vol"), Exits(0));
  sandbox().Reboot();
  EXPECT_THAT(Stage("vol"), ExitsSaying(3, "earlier boot"));
  EXPECT_THAT(Attach("vol"), Exits(0));
  EXPECT_THAT(Stage("vol"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kAttach, kStage));
}

TEST_F(Attaching, AReadOnlyOneTakesNoWriter) {
  StartDriver({.attaches_read_only = true});
  ASSERT_THAT(Attach("vol", {"--read-only"}), Exits(0));
  EXPECT_TRUE(driver().Calls(kAttach).at(0).read_only);
  EXPECT_THAT(Mount("vol", "a"), ExitsSaying(3, "attached read-only"));
  EXPECT_THAT(Mount("vol", "a", {"--read-only"}), Exits(0));
}

TEST_F(Attaching, AVisitorsNoAttachDoesNotBindTheOtherUsers) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  ASSERT_THAT(Mount("vol", "b", {"--no-attach"}), Exits(0));
  sandbox().Reboot();
  NewChanges();
  EXPECT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish));
}

TEST_F(Attaching, NoAttachLeavesItToSomeoneElse) {
  ASSERT_THAT(Mount("vol", "a", {"--no-attach", "--publish-context", "device=/dev/xvdf"}),
              Exits(0));
  EXPECT_EQ(driver().Calls(kStage).at(0).publish_context, (StringMap{{"device", "/dev/xvdf"}}));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kPublish, kUnpublish, kUnstage));
}

TEST_F(Attaching, ADryRunForeseesTheLimitAndAChangedNodeId) {
  StartDriver({.max_volumes = 1});
  ASSERT_THAT(Mount("first", "a"), Exits(0));
  EXPECT_THAT(Mount("second", "b", {"--dry-run"}), ExitsSaying(3, "attach limit of 1"));
  EXPECT_THAT(ShimOnDriver({"attach", "second", "--dry-run"}), ExitsSaying(3, "attach limit of 1"));
  StartDriver({.node_id = "node-2"});
  EXPECT_THAT(ShimOnDriver({"attach", "first", "--dry-run"}),
              ExitsSaying(3, "now calls this node node-2"));
}

}  // namespace
}  // namespace csi_shim::test
