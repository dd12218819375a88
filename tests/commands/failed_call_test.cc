// What an error, a timeout or a false OK leaves.
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using FailedCall = CommandTest;

TEST_F(FailedCall, AFinalErrorUndoesTheStepsThatTheMountTook) {
  for (const auto& [rpc, steps] : std::vector<std::pair<Rpc, std::vector<Rpc>>>{
           {kAttach, {kAttach}},
           {kStage, {kAttach, kStage, kDetach}},
           {kPublish, {kAttach, kStage, kPublish, kUnstage, kDetach}}}) {
    driver().Next(rpc, Fail(Code::kInternal, "out of order"));
    const ProgramResult result = Mount("vol", "a");
    EXPECT_THAT(result, ExitsSaying(1, "mounting scripted.example/vol"));
    EXPECT_THAT(result.err, HasSubstr(testing::PrintToString(rpc) + ": INTERNAL: out of order"));
    EXPECT_EQ(NewChanges(), steps);
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

TEST_F(FailedCall, ItUndoesNothingThatWasThereBefore) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  MakeDirectory(Target("b"));
  driver().Next(kPublish, Fail(Code::kInvalidArgument));

  EXPECT_THAT(Mount("vol", "b"), Exits(1));
  EXPECT_THAT(NewChanges(), ElementsAre(kPublish));
  EXPECT_THAT(Listed("vol")["targets"], SizeIs(1));
  EXPECT_TRUE(Exists(Target("b")));
}

TEST_F(FailedCall, TheCodeDecidesWhetherAFirstStageKeepsItsRecord) {
  using enum Code;
  for (const Code code : {kCancelled, kDeadlineExceeded, kResourceExhausted, kUnavailable}) {
    driver().Next(kStage, Fail(code));
    EXPECT_THAT(Stage("vol"), ExitsSaying(4, "csi-shim unstage"));
    EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
    EXPECT_THAT(Unstage("vol"), Exits(0));
    EXPECT_THAT(NewChanges(), ElementsAre(kStage, kUnstage));
  }
  for (const Code code : {kUnknown, kNotFound, kAlreadyExists, kFailedPrecondition}) {
    driver().Next(kStage, Fail(code));
    EXPECT_THAT(Stage("vol"), Exits(1));
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

TEST_F(FailedCall, AFinalErrorKeepsTheRecordAfterAMountOrAnUncertainAttempt) {
  driver().Next(kStage, ActThenFail(Code::kInternal), "mounted");
  EXPECT_THAT(Stage("mounted"), Exits(4));
  driver().Next(kStage, Fail(Code::kUnavailable));
  driver().Next(kStage, Fail(Code::kInternal));
  EXPECT_THAT(Stage("retried"), Exits(4));
  EXPECT_THAT(Stage("retried"), Exits(4));
  EXPECT_THAT(VolumesInUse(), ElementsAre("mounted", "retried"));
  EXPECT_EQ(Listed("mounted")["state"], "uncertain");
}

TEST_F(FailedCall, MountAndUmountBothFinishFromAnUncertainStep) {
  for (const Rpc rpc : {kAttach, kStage, kPublish}) {
    for (const bool is_repeated : {false, true}) {
      driver().Next(rpc, ActThenFail(Code::kUnavailable));
      EXPECT_THAT(Mount("vol", "a"), ExitsSaying(4, "csi-shim umount"));
      if (is_repeated) {
        EXPECT_THAT(Mount("vol", "a"), Exits(0));
        EXPECT_EQ(VolumeAt(Target("a")), "vol");
      }
      EXPECT_THAT(Umount("a"), Exits(0));
      EXPECT_THAT(Leftovers(), IsEmpty());
    }
  }
}

TEST_F(FailedCall, AbortedIsWaitedOut) {
  for (int i = 0; i < 3; ++i) driver().Next(kStage, Fail(Code::kAborted));
  EXPECT_THAT(Stage("vol"), Exits(0));
  EXPECT_EQ(driver().Count(kStage), 4);
}

TEST_F(FailedCall, AStageThatFinishesAfterItsDeadlineIsStillUnstaged) {
  driver().Next(kStage, FinishAfterDeadline());
  ProgramResult result;
  // On a busy machine an earlier call can time out instead.
  ASSERT_TRUE(Eventually([&] {
    result = Stage("vol", {"--timeout", "2s"});
    return driver().Count(kStage) > 0;
  }));
  EXPECT_THAT(result, ExitsSaying(4, "NodeStageVolume: no reply in 2s"));
  driver().AwaitIdle();
  EXPECT_EQ(VolumeAt(StagingOf("vol")), "vol");
  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));

  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kUnstage));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(FailedCall, AfterAnUnstageThatActedAndFailedAStageComesBeforeThePublish) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  driver().Next(kUnstage, ActThenFail(Code::kInternal));
  EXPECT_THAT(Umount("a"), Exits(4));
  EXPECT_THAT(Shim({"publish", "vol", Target("b").str()}), Exits(3));
  NewChanges();

  EXPECT_THAT(Mount("vol", "b"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kPublish));
  EXPECT_EQ(VolumeAt(Target("b")), "vol");
}

TEST_F(FailedCall, ATeardownStopsAtTheStepThatFailsAndGoesOnFromThere) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  for (const Rpc rpc : {kUnpublish, kUnstage, kDetach}) driver().Next(rpc, Fail(Code::kNotFound));
  for (const std::vector<Rpc>& steps :
       {std::vector{kUnpublish}, {kUnpublish, kUnstage}, {kUnstage, kDetach}}) {
    EXPECT_THAT(Umount("a"), ExitsSaying(4, "NOT_FOUND"));
    EXPECT_EQ(NewChanges(), steps);
    EXPECT_EQ(VolumesInUse().empty(), steps.back() == kDetach);
  }
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
  EXPECT_EQ(VolumeAt(driver().DirectoryOf("vol")), "vol");
}

TEST_F(FailedCall, AnUnpublishThatLeavesTheMountHoldsTheUnstage) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  driver().Next(kUnpublish, SucceedWithoutActing());
  EXPECT_THAT(Umount("a"), ExitsSaying(4, "still mounted"));
  EXPECT_EQ(Listed("vol")["targets"][0]["state"], "uncertain");
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kUnpublish, kUnstage, kDetach));
}

TEST_F(FailedCall, APublishThatMountsNothingIsUndoneAndBlamesPropagation) {
  driver().Next(kPublish, SucceedWithoutActing());
  EXPECT_THAT(Mount("vol", "a"), ExitsSaying(1, "propagation"));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish, kUnpublish, kUnstage, kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(FailedCall, APublishThatIgnoresReadOnlyIsUndone) {
  driver().Next(kPublish, InsteadOfActing([&](const DriverCall&) {
                  BindMount(StagingOf("vol"), Target("a"));
                }));
  EXPECT_THAT(Mount("vol", "a", {"--read-only"}), ExitsSaying(1, "writable"));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(FailedCall, ARepeatedPublishThatFailsForGoodKeepsTheRecord) {
  driver().Next(kPublish, ActThenFail(Code::kUnavailable));
  ASSERT_THAT(Mount("vol", "a"), Exits(4));
  driver().Always(kPublish, Fail(Code::kInvalidArgument));
  EXPECT_THAT(Mount("vol", "a"), Exits(4));
  EXPECT_EQ(Listed("vol")["targets"][0]["state"], "uncertain");
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
}

TEST_F(FailedCall, LayersFromADriverThatAlwaysBindsNeitherPileUpNorStay) {
  const Hook bind = [&](const DriverCall&) { BindMount(StagingOf("vol"), Target("a")); };
  driver().Always(kPublish, Before(bind, Fail(Code::kDeadlineExceeded)));
  for (int attempt = 0; attempt < 5; ++attempt) {
    EXPECT_THAT(Mount("vol", "a"), Exits(4));
    EXPECT_LE(LayersAt(Target("a")), 2);
  }
  driver().Always(kPublish, InsteadOfActing(bind));
  for (int repeat = 0; repeat < 3; ++repeat) EXPECT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_EQ(LayersAt(Target("a")), 2);
  NewChanges();

  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kUnpublish, kUnstage, kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(FailedCall, ForceDropsRecordsOnlyOnceNothingIsMounted) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  driver().Stop();
  EXPECT_THAT(Umount("a"), Exits(4));
  EXPECT_THAT(Umount("a", {"--force"}), ExitsSaying(3, "still mounted"));
  Unmount(Target("a"));
  EXPECT_THAT(Umount("a", {"--force"}), ExitsSaying(3, "still mounted"));
  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
  Unmount(StagingOf("vol"));

  EXPECT_THAT(Umount("a", {"--force"}), ExitsSaying(0, "dropped a record"));
  EXPECT_THAT(Leftovers(), ElementsAre("the attachment of vol"));
}

TEST_F(FailedCall, ADriverThatDiesDuringACallLeavesItUncertain) {
  const Barrier barrier;
  driver().Next(kStage, ActThenWaitAt(barrier));
  Background mount(MountWords("vol", "a"));
  barrier.AwaitArrivals();
  driver().Stop();
  EXPECT_THAT(mount.Finish(), Exits(4));

  driver().Start();
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
