// A kill between any two steps, a reboot, and Ctrl-C.
#include <pty.h>

#include <csignal>
#include <filesystem>

#include "commands/command_test.h"
#include "commands/tracer.h"
#include "os/child.h"

namespace csi_shim::test {
namespace {

// Each is a test of its own, and takes every third moment.
constexpr int kKillShards = 3;

class KilledAnywhere : public CommandTest, public testing::WithParamInterface<int> {
 protected:
  Words stage() { return OnDriver({"stage", "vol"}); }
  Words unstage() { return OnRoot({"unstage", "vol"}); }
  Words mount() { return MountWords("vol", "a"); }
  Words umount() { return OnRoot({"umount", Target("a").str()}); }

  // For each moment of `victim`, on a new root: runs `before`, kills `victim`, and runs `after`.
  void Sweep(const std::vector<Words>& before, const Words& victim,
             const std::vector<Words>& after) {
    for (int moment = GetParam();; moment += kKillShards) {
      SCOPED_TRACE(fmt::format("killed at moment {}", moment));
      for (const Words& words : before) ASSERT_THAT(RunToEnd(words), Exits(0));
      if (!KillAtMoment(victim, moment, [&] { return driver().Changes().size(); })) {
        ASSERT_GT(moment, 2 * kKillShards) << "the tracer saw too few moments";
        return;
      }
      CheckWhatIsMountedIsRecorded();
      for (const Words& words : after) ASSERT_THAT(RunToEnd(words), Exits(0));
      ASSERT_THAT(Leftovers(), IsEmpty());
      ASSERT_FALSE(Exists(Target("a")));
      std::filesystem::rename(root().str(), fmt::format("{}-{}", root(), moment));
    }
  }

 private:
  void CheckWhatIsMountedIsRecorded() {
    if (LayersAt(StagingOf("vol")) + LayersAt(Target("a")) == 0) return;
    EXPECT_EQ(ReadText(RecordOf("vol")),
              "{\"driverName\":\"scripted.example\",\"volumeHandle\":\"vol\"}\n");
    EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
  }
};

TEST_P(KilledAnywhere, StageIsUndoneByUnstage) { Sweep({}, stage(), {unstage()}); }

TEST_P(KilledAnywhere, UnstageIsFinishedByUnstage) { Sweep({stage()}, unstage(), {unstage()}); }

TEST_P(KilledAnywhere, MountIsUndoneByUmount) { Sweep({}, mount(), {umount()}); }

TEST_P(KilledAnywhere, MountIsFinishedByMount) { Sweep({}, mount(), {mount(), umount()}); }

TEST_P(KilledAnywhere, UmountIsFinishedByUmount) { Sweep({mount()}, umount(), {umount()}); }

INSTANTIATE_TEST_SUITE_P(From, KilledAnywhere, testing::Range(1, kKillShards + 1));

using AfterReboot = CommandTest;

TEST_F(AfterReboot, EveryStepIsSentAgain) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  sandbox().Reboot();
  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
  EXPECT_EQ(Listed("vol")["targets"][0]["state"], "lost");

  EXPECT_THAT(Shim({"mount", "vol", Target("a").str()}), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish));
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
}

TEST_F(AfterReboot, TeardownStillReachesTheDriver) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  sandbox().Reboot();
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kUnstage, kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(AfterReboot, ADriverThatTrustsItsMarkerGetsNoPublishUntilItReallyStages) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  sandbox().Reboot();

  driver().Always(kStage, SucceedWithoutActing());
  EXPECT_THAT(Mount("vol", "a"), ExitsSaying(3, "host's own disk"));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kUnpublish, kUnstage, kStage));

  driver().ClearScripts();
  driver().Next(kStage, SucceedWithoutActing());
  EXPECT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kUnpublish, kUnstage, kStage, kPublish));
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
}

using SlowStep = CommandTest;

TEST_F(SlowStep, CtrlCCancelsTheCallAndSaysWhatIsLeft) {
  driver().Next(kStage, FinishAfterDeadline());
  Background mount(MountWords("vol", "a"));
  ASSERT_TRUE(Eventually([&] { return driver().Count(kStage) == 1; }));

  const ProgramResult result = mount.Stop(SIGINT);
  EXPECT_THAT(result, ExitsSaying(4, "NodeStageVolume: cancelled"));
  EXPECT_THAT(result.err, AllOf(HasSubstr("uncertain"), HasSubstr("csi-shim umount")));
  driver().AwaitIdle();
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(SlowStep, ATerminalShowsWhatItWaitsForAndHowLong) {
  int ours = -1;
  int theirs = -1;
  ASSERT_EQ(openpty(&ours, &theirs, nullptr, nullptr, nullptr), 0);
  const UniqueFd screen(ours);
  const UniqueFd terminal(theirs);
  const Barrier barrier;
  driver().Next(kStage, WaitAt(barrier));
  Child mount = Must(StartProgram({MountWords("vol", "a")}, theirs, theirs));

  std::string shown;
  const auto shows = [&](std::string_view text) {
    return Eventually([&] {
      for (char letter = 0;
           !WaitUntilReadable({ours}, std::chrono::steady_clock::now(), {}).empty() &&
           read(ours, &letter, 1) == 1;) {
        shown += letter;
      }
      return shown.find(text) != std::string::npos;
    });
  };
  EXPECT_TRUE(shows("s waiting for NodeStageVolume from scripted.example")) << shown;
  barrier.Open();
  EXPECT_TRUE(shows("\r\x1b[Kmounted")) << shown;
  EXPECT_EQ(mount.Wait(std::chrono::steady_clock::now() + std::chrono::minutes(1)), 0);
}

}  // namespace
}  // namespace csi_shim::test
