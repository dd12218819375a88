// What an error, a timeout or a false OK leaves.
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using FailedCall = CommandTest;

TEST_F(FailedCall, OneThatIsTurnedDownUndoesTheStepsThatTheMountTook) {
  for (const auto& [rpc, steps] : std::vector<std::pair<Rpc, std::vector<Rpc>>>{
           {kAttach, {kAttach}},
           {kStage, {kAttach, kStage, kDetach}},
           {kPublish, {kAttach, kStage, kPublish, kUnstage, kDetach}}}) {
    driver().Next(rpc, Fail(Code::kNotFound, "out of order"));
    const ProgramResult result = Mount("vol", "a");
    EXPECT_THAT(result, ExitsSaying(1, "mounting scripted.example/vol"));
    EXPECT_THAT(result.err, HasSubstr(testing::PrintToString(rpc) + ": NOT_FOUND: out of order"));
    EXPECT_EQ(NewChanges(), steps);
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

TEST_F(FailedCall, OneThatMayHaveActedGetsItsReverseCall) {
  for (const auto& [rpc, code, steps] : std::vector<std::tuple<Rpc, Code, std::vector<Rpc>>>{
           {kAttach, Code::kInternal, {kAttach, kDetach}},
           {kStage, Code::kUnknown, {kAttach, kStage, kUnstage, kDetach}},
           {kPublish,
            Code::kDataLoss,
            {kAttach, kStage, kPublish, kUnpublish, kUnstage, kDetach}}}) {
    driver().Next(rpc, rpc == kAttach ? ActThenFail(code) : Fail(code));
    EXPECT_THAT(Mount("vol", "a"), ExitsSaying(1, "scripted failure"));
    EXPECT_EQ(NewChanges(), steps);
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

TEST_F(FailedCall, ItsRecordStaysUntilThatReverseCallAnswersOk) {
  for (const auto& [step, forward, reverse] :
       {std::tuple(Words{"attach", "vol"}, kAttach, kDetach),
        std::tuple(Words{"stage", "vol"}, kStage, kUnstage),
        std::tuple(Words{"mount", "vol", Target("a").str()}, kPublish, kUnpublish)}) {
    driver().Next(forward, Fail(Code::kInternal));
    driver().Next(reverse, Fail(Code::kInternal));
    const ProgramResult failed = ShimOnDriver(step);
    EXPECT_THAT(failed, ExitsSaying(4, "undoing it"));
    EXPECT_EQ(driver().Count(reverse), 1);
    EXPECT_THAT(RunAdvice(failed), Exits(0));
    EXPECT_EQ(driver().Count(reverse), 2);
    EXPECT_THAT(Leftovers(), IsEmpty());
    driver().ClearJournal();
  }
}

TEST_F(FailedCall, AnAttachThatMayHaveActedStaysRecordedWhileTheVolumeIsInUse) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  driver().Next(kAttach, ActThenFail(Code::kInternal));
  EXPECT_THAT(Mount("vol", "a"), Exits(4));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(Shim({"detach", "vol"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(FailedCall, AnAttachWhoseReplyCannotBeDecodedOrStoredIsUndone) {
  for (const auto& [value, cause] : {std::pair<std::string, std::string>("caf\xE9", "decoded"),
                                     {std::string(9 << 20, 'x'), "over 8"}}) {
    StartDriver({.publish_context = {{"device", value}}});
    EXPECT_THAT(Mount("vol", "a"), ExitsSaying(1, cause));
    EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kDetach));
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

TEST_F(FailedCall, AQuestionWhoseReplyCannotBeDecodedIsNotTakenForANo) {
  for (const Rpc rpc :
       {kPluginCapabilities, kControllerCapabilities, kNodeCapabilities, kNodeInfo}) {
    StartDriver({.garbled = rpc});
    const ProgramResult result = Mount("vol", "a");
    EXPECT_NE(result.exit_code, 0);
    EXPECT_THAT(result.err, HasSubstr("cannot be decoded"));
    EXPECT_THAT(NewChanges(), IsEmpty());
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

TEST_F(FailedCall, AStageOrPublishWhoseReplyCannotBeDecodedKeepsItsMountRecorded) {
  for (const Rpc rpc : {kStage, kPublish}) {
    StartDriver({.garbled = rpc});
    EXPECT_THAT(Mount("vol", "a"), ExitsSaying(4, "cannot be decoded"));
    EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
    EXPECT_THAT(Umount("a"), Exits(0));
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

// As csi-driver-host-path does: it lists a target once for each publish that mounts.
class CountingDriver : public CommandTest {
 protected:
  void SetUp() override {
    driver().Always(kPublish,
                    After([this](const DriverCall& call) { published_.insert(call.target_path); }));
    driver().Always(kUnpublish, After([this](const DriverCall& call) {
                      const auto found = published_.find(call.target_path);
                      if (found != published_.end()) published_.erase(found);
                    }));
    driver().Always(kUnstage, [this](const Turn& turn) {
      return published_.empty() ? turn.act() : Reply{Code::kInternal, "it is still published"};
    });
    ASSERT_THAT(Mount("vol", "a"), Exits(0));
    Unmount(Target("a"));
    ASSERT_THAT(Mount("vol", "a"), Exits(0));
  }

 private:
  std::multiset<std::string> published_;  // One call for a volume runs at a time.
};

TEST_F(CountingDriver, TheUmountSendsTheUnpublishAgain) {
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(CountingDriver, SoDoesTheUmountOfTheLastOtherTarget) {
  ASSERT_THAT(Mount("vol", "b"), Exits(0));
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Listed("vol")["targets"], SizeIs(1));
  EXPECT_THAT(Umount("b"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(CountingDriver, SoDoesAnUnstageByName) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(Shim({"detach", "vol"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(CountingDriver, ButNotWhileAnotherVolumeHasThePath) {
  ASSERT_THAT(Shim({"unpublish", Target("a").str()}), Exits(0));
  ASSERT_THAT(Mount("other", "a"), Exits(0));
  EXPECT_THAT(Unstage("vol"), Exits(4));
  EXPECT_EQ(VolumeAt(Target("a")), "other");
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
