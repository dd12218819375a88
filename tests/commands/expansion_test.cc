// A volume grows, or says that it has yet to.
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

class Expansion : public CommandTest {
 protected:
  static constexpr std::int64_t kBytes = std::int64_t{2} << 30;
  ProgramResult Expand() { return Shim({"expand", "vol", "--size", "2Gi"}); }
};

TEST_F(Expansion, ADriverThatGrowsOnlyOfflineIsNotAskedWhileTheVolumeIsHere) {
  StartDriver({.expands_only_offline = true});
  ASSERT_THAT(ShimOnDriver({"create", "vol"}), Exits(0));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  const ProgramResult refused = Expand();
  EXPECT_THAT(refused, ExitsSaying(3, "offline"));
  EXPECT_THAT(RunAdvice(refused), ExitsSaying(0, Target("a").str()));
  ASSERT_THAT(Umount("a"), Exits(0));
  ASSERT_THAT(Shim({"attach", "vol"}), Exits(0));
  EXPECT_THAT(Expand(), ExitsSaying(3, "offline"));
  EXPECT_EQ(driver().Count(kControllerExpand), 0);
  ASSERT_THAT(Shim({"detach", "vol"}), Exits(0));
  EXPECT_THAT(Expand(), ExitsSaying(0, "at the next stage"));
}

TEST_F(Expansion, OneThatIsRefusedWhilePublishedShowsAndComesBetweenStageAndPublish) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  driver().Always(kNodeExpand, [&](const Turn& turn) {
    return LayersAt(Target("a")) > 0 ? Reply{Code::kFailedPrecondition, "in use"} : turn.act();
  });
  EXPECT_THAT(Expand(), ExitsSaying(0, "at the next stage"));
  for (const Words& look : {Words{"list"}, {"inspect", "vol"}, {"stats", "vol"}}) {
    EXPECT_THAT(Shim(look), ExitsSaying(0, "yet to grow to 2 GiB"));
    EXPECT_THAT(Shim(look + Words{"--json"}),
                ExitsSaying(0, fmt::format(R"("pendingBytes":{})", kBytes)));
  }
  ASSERT_THAT(Umount("a"), Exits(0));
  NewChanges();

  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_EQ(driver().Calls(kNodeExpand).at(0).bytes, kBytes);
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kNodeExpand, kPublish));
  EXPECT_TRUE(Listed("vol")["pendingBytes"].is_null());
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Expansion, OneThatNeedsATargetComesAfterThePublish) {
  ASSERT_THAT(ShimOnDriver({"create", "vol"}), Exits(0));
  ASSERT_THAT(Expand(), Exits(0));
  driver().Next(kNodeExpand, Fail(Code::kNotFound));
  NewChanges();
  EXPECT_EQ(Mount("vol", "a").err, "");
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kNodeExpand, kPublish, kNodeExpand));
  EXPECT_TRUE(Listed("vol")["pendingBytes"].is_null());
}

TEST_F(Expansion, UnderAnExplicitStageItComesBeforeTheFirstPublish) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  driver().Next(kNodeExpand, Fail(Code::kInternal));
  ASSERT_THAT(Expand(), ExitsSaying(1, "its filesystem has not"));
  NewChanges();
  ASSERT_THAT(Shim({"publish", "vol", Target("a").str()}), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kNodeExpand, kPublish));
}

TEST_F(Expansion, AControllerThatNoLongerAsksForTheNodesStepDoesNotCancelIt) {
  for (const auto& [rpc, code] : {std::pair(kNodeExpand, Code::kInternal),
                                  {kControllerExpand, Code::kUnavailable},
                                  {kControllerExpand, Code::kInternal}}) {
    StartDriver({});
    ASSERT_THAT(Mount("vol", "a"), Exits(0));
    driver().Next(rpc, Fail(code));
    ASSERT_THAT(Expand(), Not(Exits(0)));
    StartDriver({.asks_for_node_expansion = false});
    EXPECT_THAT(Expand(), Exits(0));
    EXPECT_THAT(Expand(), Exits(0));
    EXPECT_THAT(NewChanges(), ElementsAre(kControllerExpand, kNodeExpand, kControllerExpand));
  }
}

TEST_F(Expansion, NothingIsPromisedThatCannotCome) {
  StartDriver({.stages = false});
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  driver().Next(kControllerExpand, Fail(Code::kOutOfRange));
  EXPECT_THAT(Expand(), Exits(1));
  EXPECT_TRUE(Listed("vol")["pendingBytes"].is_null());

  driver().Always(kNodeExpand, Fail(Code::kFailedPrecondition));
  EXPECT_THAT(Expand(), ExitsSaying(1, "its filesystem has not"));
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Mount("vol", "a"), ExitsSaying(0, "yet to grow"));
}

TEST_F(Expansion, APlusAddsToTheSizeThatIsKnown) {
  ASSERT_THAT(ShimOnDriver({"create", "vol", "--size", "+1Gi"}), Exits(0));
  EXPECT_THAT(Shim({"expand", "vol", "--size", "+1Gi"}), Exits(0));
  EXPECT_EQ(driver().Calls(kControllerExpand).at(0).bytes, kBytes);
  EXPECT_THAT(ShimOnDriver({"expand", "other", "--size", "+1Gi"}),
              ExitsSaying(2, "whole new size"));
}

}  // namespace
}  // namespace csi_shim::test
