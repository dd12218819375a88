// Which paths can be targets, and how they are spelled.
#include <filesystem>
#include <list>

#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using TargetPath = CommandTest;

TEST_F(TargetPath, WhatIsInTheWayIsRefusedBeforeAnyCall) {
  ASSERT_THAT(Mount("first", "outer/taken"), Exits(0));
  NewChanges();
  WriteText(Target("full/.hidden"), "mine");
  WriteText(Target("file"), "mine");
  MountTmpfs(Target("foreign"));
  for (const auto& [path, why] : {std::pair(Target("full"), "has content"),
                                  {Target("file"), "has content"},
                                  {Target("foreign"), "no record of"},
                                  {Target("outer/taken"), "already a target of"},
                                  {Target("outer/taken/x/y"), "lies inside"},
                                  {Target("outer"), "would hide"},
                                  {layout().Own() / "x", "our own state"},
                                  {StagingOf("first"), "our own state"},
                                  {root(), "our own state"},
                                  {sandbox().path(), "our own state"}}) {
    EXPECT_THAT(ShimOnDriver({"mount", "second", path.str()}), ExitsSaying(3, why));
  }
  EXPECT_THAT(Mount("second", "file/below"), ExitsSaying(2, "not a directory"));
  EXPECT_THAT(Mount("second", std::string(300, 'x')), Exits(2));
  EXPECT_THAT(Mount("second", "\xff"), ExitsSaying(2, "not UTF-8"));

  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_EQ(ReadText(Target("full/.hidden")), "mine");
  EXPECT_EQ(Listed("second"), nullptr);
}

TEST_F(TargetPath, OfVolumesThatRaceForOneExactlyOneGetsIt) {
  std::list<Background> processes;
  for (const char* volume : {"u", "v", "w", "x", "y", "z"}) {
    processes.emplace_back(MountWords(volume, "a"));
  }
  std::vector<int> exits;
  for (Background& process : processes) exits.push_back(process.Finish().exit_code);
  EXPECT_THAT(exits, testing::UnorderedElementsAre(0, 3, 3, 3, 3, 3));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(TargetPath, EverySpellingIsOneTarget) {
  MakeDirectory(Target("real/sub"));
  std::filesystem::create_directory_symlink("real", Target("link").str());
  std::filesystem::create_directory_symlink("real/sub", Target("deep").str());
  const Words in_mnt = {"env", "--chdir", Target("real").Parent().str()};
  for (const char* spelling : {"link/a/", "./real//a/.", "deep/../a", "link/a"}) {
    EXPECT_THAT(RunToEnd(in_mnt + OnDriver({"mount", "vol", spelling})), Exits(0));
  }
  EXPECT_THAT(RunToEnd(in_mnt + OnRoot({"umount", "link/a//"})), Exits(0));

  EXPECT_EQ(driver().Calls(kPublish).at(0).target_path, Target("real/a").str());
  EXPECT_EQ(driver().Calls(kUnpublish).at(0).target_path, Target("real/a").str());
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kPublish, kUnpublish, kUnstage, kDetach));
}

TEST_F(TargetPath, TheDriverGetsTheFirstSpellingAfterAParentBecameASymlink) {
  ASSERT_THAT(Mount("vol", "old/a"), Exits(0));
  std::filesystem::rename(Target("old").str(), Target("new").str());
  std::filesystem::create_directory_symlink("new", Target("old").str());

  EXPECT_THAT(Umount("old/a"), Exits(0));
  EXPECT_EQ(driver().Calls(kUnpublish).at(0).target_path, Target("old/a").str());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(TargetPath, UmountOfOneThatWeNeverMountedTouchesNothing) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  MakeDirectory(Target("empty"));
  MountTmpfs(Target("foreign"));

  EXPECT_THAT(Umount("missing"), Exits(0));
  EXPECT_THAT(Umount("empty"), Exits(0));
  EXPECT_THAT(Umount("foreign"), ExitsSaying(3, "no record of"));
  EXPECT_THAT(Umount("foreign", {"--force"}), Exits(3));
  EXPECT_TRUE(Exists(Target("empty")));
  EXPECT_EQ(LayersAt(Target("foreign")), 1);
  EXPECT_THAT(NewChanges(), IsEmpty());
}

TEST_F(TargetPath, OneThatSomeoneUnmountedIsLostUntilItIsMountedAgain) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  Unmount(Target("a"));
  EXPECT_EQ(Listed("vol")["targets"][0]["state"], "lost");
  EXPECT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kPublish));
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
}

TEST_F(TargetPath, FilesWrittenIntoALostOneAreKeptFromTheDriver) {
  ASSERT_THAT(Mount("vol", "a", {"--no-seal"}), Exits(0));
  NewChanges();
  Unmount(Target("a"));
  WriteText(Target("a/notes"), "mine");

  EXPECT_THAT(Mount("vol", "a"), ExitsSaying(3, "has content"));
  EXPECT_THAT(Umount("a"), ExitsSaying(3, "has content"));
  EXPECT_THAT(Umount("a", {"--force"}), ExitsSaying(0, "kept the files"));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnstage, kDetach));
  EXPECT_EQ(ReadText(Target("a/notes")), "mine");
}

TEST_F(TargetPath, ContentThatArrivesDuringTheStageIsNotPublishedOver) {
  driver().Next(kStage, After([&](const DriverCall&) { WriteText(Target("a/notes"), "mine"); }));
  EXPECT_THAT(Mount("vol", "a", {"--no-seal"}), ExitsSaying(3, "has content"));
  EXPECT_THAT(NewChanges(), ElementsAre(kAttach, kStage, kUnstage, kDetach));
  EXPECT_EQ(ReadText(Target("a/notes")), "mine");
  EXPECT_THAT(Leftovers(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
