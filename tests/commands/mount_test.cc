// mount and umount with a sound driver.
#include <csignal>
#include <filesystem>
#include <list>

#include "base/text.h"
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using Mounting = CommandTest;

TEST_F(Mounting, TwoTargetsShareOneAttachAndOneStage) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  ASSERT_THAT(Shim({"mount", "vol", Target("b").str()}), Exits(0));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish, kPublish));

  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish));
  EXPECT_EQ(VolumeAt(Target("b")), "vol");

  EXPECT_THAT(Umount("b"), Exits(0));
  EXPECT_THAT(Umount("b"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kUnstage, kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
  EXPECT_FALSE(Exists(Target("a")) || Exists(Target("b")));
}

TEST_F(Mounting, TheyShareThemAcrossACrashToo) {
  const Barrier barrier;
  driver().Next(kPublish, ActThenWaitAt(barrier));
  Background first(MountWords("vol", "a"));
  barrier.AwaitArrivals();
  first.Stop(SIGKILL);
  barrier.Open();

  ASSERT_THAT(Mount("vol", "b"), Exits(0));
  ASSERT_THAT(Umount("b"), Exits(0));
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish, kPublish, kUnpublish, kUnpublish,
                                        kUnstage, kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Mounting, ProcessesThatRaceShareThemToo) {
  const Words targets = {"a", "b", "c", "d", "e", "f"};
  std::list<Background> processes;
  for (const std::string& target : targets) processes.emplace_back(MountWords("vol", target));
  for (Background& process : processes) EXPECT_THAT(process.Finish(), Exits(0));
  for (const std::string& target : targets) {
    processes.emplace_back(OnRoot({"umount", Target(target).str()}));
  }
  for (Background& process : processes) EXPECT_THAT(process.Finish(), Exits(0));

  for (const Rpc rpc : {kAttach, kStage, kUnstage, kDetach}) EXPECT_EQ(driver().Count(rpc), 1);
  EXPECT_THAT(driver().Overlaps(), IsEmpty());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Mounting, TakesOnlyTheStepsThatTheDriverHas) {
  const std::vector<std::pair<DriverSetup, std::vector<Rpc>>> cases = {
      {{.has_controller = false}, {kStage, kPublish, kUnpublish, kUnstage}},
      {{.attaches = false}, {kStage, kPublish, kUnpublish, kUnstage}},
      {{.stages = false}, {kAttach, kPublish, kUnpublish, kDetach}},
      {{.stages = false, .has_controller = false}, {kPublish, kUnpublish}}};
  for (const auto& [setup, steps] : cases) {
    StartDriver(setup);
    ASSERT_THAT(Mount("vol", "a"), Exits(0));
    EXPECT_EQ(VolumeAt(Target("a")), "vol");
    EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
    EXPECT_EQ(driver().Calls(kPublish).at(0).staging_path.empty(), !setup.stages);
    EXPECT_THAT(Umount("a"), Exits(0));
    EXPECT_EQ(NewChanges(), steps);
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

TEST_F(Mounting, AStepThatTheDriverGainsIsTakenBeforeTheNextPublish) {
  StartDriver({.stages = false, .attaches = false});
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_EQ(Listed("vol")["state"], "staged");
  StartDriver({});
  ASSERT_THAT(Mount("vol", "b"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish));
  EXPECT_EQ(VolumeAt(Target("b")), "vol");
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Umount("b"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Mounting, SoIsOneThatVersion010ConfirmedAndNeverSent) {
  StartDriver({.stages = false});
  ASSERT_THAT(Stage("vol"), Exits(0));
  WriteText(OwnFile("vol", "volume.json"), BodyOf(OwnFile("vol", "stage")).dump());
  std::filesystem::remove(OwnFile("vol", "stage").str());
  const std::string boot_id(Trim(ReadText(AbsolutePath() / "proc/sys/kernel/random/boot_id")));
  std::filesystem::create_symlink("confirmed " + boot_id, OwnFile("vol", "stage.phase").str());
  StartDriver({});
  ASSERT_THAT(ShimOnDriver({"publish", "vol", Target("a").str()}), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kPublish));
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
}

TEST_F(Mounting, AStageThatMountsNothingIsSentOnceForAllTargets) {
  ASSERT_THAT(Mount("vol", "a", {"--block"}), Exits(0));
  ASSERT_THAT(Mount("vol", "b"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish, kPublish));
}

TEST_F(Mounting, AStageThatTheDriverHasDroppedStaysInUseWhileItIsMounted) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  StartDriver({.stages = false});
  ASSERT_THAT(Mount("vol", "b"), Exits(0));
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Umount("b"), ExitsSaying(3, "still mounted"));
  StartDriver({});
  EXPECT_THAT(Umount("b"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Mounting, AUserHoldsUnstageDetachAndDeleteAndIsNamed) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  for (const Words& words : {Words{"unstage", "vol"},
                             {"unstage", "--force", "--path", StagingOf("vol").str()},
                             {"detach", "vol"},
                             {"delete", "vol"}}) {
    EXPECT_THAT(Shim(words), ExitsSaying(3, Target("a").str()));
  }
  EXPECT_THAT(NewChanges(), IsEmpty());
}

TEST_F(Mounting, UmountLeavesWhatWasAskedForByName) {
  ASSERT_THAT(ShimOnDriver({"attach", "vol"}), Exits(0));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish, kUnpublish, kUnstage));

  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  ASSERT_THAT(Stage("vol"), Exits(0));
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kPublish, kUnpublish));
  EXPECT_THAT(Listed("vol")["targets"], IsEmpty());
}

TEST_F(Mounting, PublishAndUnpublishAreOneStepEach) {
  const Words publish = {"publish", "vol", Target("a").str()};
  EXPECT_THAT(ShimOnDriver(publish), ExitsSaying(3, "not staged"));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();

  EXPECT_THAT(Shim({"unpublish", Target("a").str()}), Exits(0));
  EXPECT_EQ(Listed("vol")["targets"][0]["state"], "released");
  EXPECT_THAT(Shim(publish), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kPublish));
}

TEST_F(Mounting, AMountThatArrivesDuringTheUnstageWaitsAndStagesAgain) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  const Barrier barrier;
  driver().Next(kUnstage, WaitAt(barrier));
  Background leaving(OnRoot({"umount", Target("a").str()}));
  barrier.AwaitArrivals();
  Background arriving(MountWords("vol", "b"));
  EXPECT_THAT(Mount("vol", "c", {"--driver", driver().name(), "--timeout", "100ms"}),
              ExitsSaying(4, "another operation"));
  EXPECT_THAT(Mount("unrelated", "d"), Exits(0));
  barrier.Open();

  EXPECT_THAT(leaving.Finish(), Exits(0));
  EXPECT_THAT(arriving.Finish(), Exits(0));
  EXPECT_THAT(driver().Changes("vol"),
              ElementsAre(kUnpublish, kUnstage, kDetach, kAttach, kStage, kPublish));
  EXPECT_THAT(driver().Overlaps(), IsEmpty());
  EXPECT_EQ(VolumeAt(Target("b")), "vol");
}

TEST_F(Mounting, AnUmountThatArrivesDuringTheStageFindsItInUseThroughout) {
  const Barrier barrier;
  driver().Next(kStage, WaitAt(barrier));
  Background arriving(MountWords("vol", "a"));
  barrier.AwaitArrivals();
  Background leaving(OnRoot({"umount", Target("a").str()}));
  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
  barrier.Open();

  EXPECT_THAT(arriving.Finish(), Exits(0));
  EXPECT_THAT(leaving.Finish(), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish, kUnpublish, kUnstage, kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Mounting, ADryRunPrintsThePlanAndChangesNothing) {
  EXPECT_EQ(JsonOf(Mount("vol", "a", {"--dry-run", "--json"}))["steps"],
            Json({"attach", "stage", "publish"}));
  EXPECT_THAT(Stage("vol", {"--dry-run"}), ExitsSaying(0, "would stage"));
  EXPECT_FALSE(Exists(root()) || Exists(Target("a").Parent()));

  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  const Words files = FilesUnder(root());
  EXPECT_EQ(JsonOf(Mount("vol", "b", {"--dry-run", "--json"}))["steps"], Json({"publish"}));
  EXPECT_EQ(JsonOf(Umount("a", {"--dry-run", "--json"}))["steps"],
            Json({"unpublish", "unstage", "detach"}));
  EXPECT_EQ(FilesUnder(root()), files);
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish));
}

TEST_F(Mounting, NoVerifyServesADriverThatOnlyWritesFiles) {
  StartDriver({.mounts = false});
  driver().Always(kPublish, After([&](const DriverCall&) { WriteText(Target("a/token"), "t"); }));
  ASSERT_THAT(Mount("vol", "a", {"--no-verify"}), Exits(0));
  EXPECT_EQ(Listed("vol")["targets"][0]["state"], "published");
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_EQ(driver().Count(kUnpublish), 1);
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Mounting, OneUmountSatisfiesADriverThatHasCountedThePublishesOfFiveBoots) {
  std::atomic<int> publishes = 0;
  driver().Always(kPublish, After([&](const DriverCall&) { ++publishes; }));
  driver().Always(kUnpublish, After([&](const DriverCall&) { --publishes; }));
  driver().Always(kUnstage, [&](const Turn& turn) {
    return publishes > 0 ? Reply{Code::kFailedPrecondition, "still published"} : turn.act();
  });
  for (int boot = 0; boot < 5; ++boot) {
    sandbox().Reboot();
    ASSERT_THAT(Mount("vol", "a"), Exits(0));
  }
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_EQ(publishes, 0);
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Mounting, AddsSixEntriesToOurOwnDirectory) {
  const auto count_entries = [&] {
    return std::ranges::distance(
        std::filesystem::recursive_directory_iterator(layout().Own().str()));
  };
  ASSERT_THAT(Mount("first", "here/a"), Exits(0));
  const auto before = count_entries();
  ASSERT_THAT(Mount("second", "there/b"), Exits(0));
  EXPECT_EQ(count_entries() - before, 6);
}

}  // namespace
}  // namespace csi_shim::test
