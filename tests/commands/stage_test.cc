// stage and unstage with a sound driver.
#include <sys/stat.h>

#include <list>

#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using Staging = CommandTest;

TEST_F(Staging, WritesKubeletsRecordBeforeTheCallAndRemovesItAfterTheReverse) {
  const std::string record = "{\"driverName\":\"scripted.example\",\"volumeHandle\":\"abc\"}\n";
  const AbsolutePath directory = root() / "plugins/kubernetes.io/csi/scripted.example" /
                                 "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
  const auto check = [&](const DriverCall& call) {
    EXPECT_EQ(call.staging_path, (directory / "globalmount").str());
    EXPECT_EQ(ReadText(directory / "vol_data.json"), record);
    EXPECT_THAT(VolumesInUse(), ElementsAre("abc"));
  };
  driver().Next(kStage, Before(check));
  driver().Next(kUnstage, After(check));

  EXPECT_EQ(Stage("abc").out, (directory / "globalmount").str() + "\n");
  EXPECT_THAT(FilesUnder(directory), ElementsAre("globalmount/canary", "vol_data.json"));
  EXPECT_EQ(Listed("abc")["state"], "staged");
  EXPECT_THAT(Unstage("abc"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kUnstage));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Staging, RepeatingEitherCallsTheDriverOnce) {
  EXPECT_THAT(Stage("vol"), Exits(0));
  EXPECT_THAT(Shim({"stage", "vol"}), Exits(0));
  EXPECT_THAT(Shim({"unstage", "--path", StagingOf("vol").str()}), Exits(0));
  EXPECT_THAT(Shim({"unstage", "--path", StagingOf("vol").str()}), Exits(0));
  EXPECT_THAT(Unstage("vol"), ExitsSaying(0, "is not staged"));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kUnstage));
}

TEST_F(Staging, SixteenProcessesUnstageAtOnceAndTheDriverSeesOneCall) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  const Barrier barrier;
  driver().Always(kUnstage, WaitAt(barrier));
  std::list<Background> processes;
  for (int i = 0; i < 8; ++i) {
    processes.emplace_back(OnRoot({"unstage", "vol"}));
    processes.emplace_back(OnRoot({"unstage", "--path", StagingOf("vol").str()}));
  }
  barrier.AwaitArrivals();
  // So every one of them has seen the record that is about to go.
  for (const Background& process : processes) {
    ASSERT_TRUE(Eventually([&] { return process.err().find("waiting") != std::string::npos; }));
  }
  barrier.Open();

  for (Background& process : processes) EXPECT_THAT(process.Finish(), Exits(0));
  EXPECT_EQ(driver().Count(kUnstage), 1);
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Staging, ADriverThatDoesNotStageGetsTheRecordAndNoCall) {
  StartDriver({.stages = false});
  EXPECT_THAT(Stage("vol"), Exits(0));
  EXPECT_TRUE(Exists(RecordOf("vol")));
  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Staging, TheRecordAloneUndoesWhatAKubeletStagedInEitherLayout) {
  for (const AbsolutePath& staging :
       {StagingOf("vol"), layout().CsiStaging() / "pv/pv-7/globalmount"}) {
    for (const Words& which : {Words{"--path", staging.str()}, Words{"vol"}}) {
      WriteText(RecordBeside(staging), R"({"driverName":"scripted.example","volumeHandle":"vol"})");
      BindMount(driver().DirectoryOf("vol"), staging);
      EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));

      EXPECT_THAT(ShimOnDriver(Words{"unstage"} + which), Exits(0));
      EXPECT_EQ(driver().Calls(kUnstage).at(0).staging_path, staging.str());
      EXPECT_EQ(driver().Calls(kUnstage).at(0).volume, "vol");
      EXPECT_THAT(NewChanges(), ElementsAre(kUnstage));
      EXPECT_THAT(Leftovers(), IsEmpty());
    }
  }
}

TEST_F(Staging, UndoingWhatNoRecordNamesDialsNothingAndCreatesNothing) {
  for (const Words& words : {Words{"unstage", "vol"},
                             {"unstage", "--path", StagingOf("vol").str()},
                             {"detach", "vol"},
                             {"umount", Target("a").str()},
                             {"list"}}) {
    EXPECT_THAT(ShimOnDriver(words), Exits(0));
  }
  EXPECT_THAT(driver().Journal(), IsEmpty());
  EXPECT_FALSE(Exists(root()));
}

TEST_F(Staging, AnyTextIsAHandle) {
  for (const std::string& handle :
       Words{"../../x/y", "-rf", "a^b \"c\"\n<é>", "[1,2]", std::string(kMaxHandleBytes, 'h')}) {
    ASSERT_THAT(ShimOnDriver({"stage", "--", handle}), Exits(0));
    EXPECT_EQ(VolumeAt(StagingOf(handle)), handle);
    EXPECT_THAT(VolumesInUse(), ElementsAre(handle));
    EXPECT_THAT(Shim({"unstage", "--", handle}), Exits(0));
  }
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Staging, FilesThatTheDriverLeftAreKeptAndReported) {
  driver().Next(kUnstage, After([&](const DriverCall&) {
                  WriteText(StagingOf("vol") / "marker", "the driver's");
                }));
  ASSERT_THAT(Stage("vol"), Exits(0));
  EXPECT_THAT(Unstage("vol"), ExitsSaying(0, "kept the files"));
  EXPECT_EQ(ReadText(StagingOf("vol") / "marker"), "the driver's");
  EXPECT_THAT(VolumesInUse(), IsEmpty());
  EXPECT_THAT(Stage("vol"), Exits(0));
}

TEST_F(Staging, ADriverMayMountBelowTheStagingPath) {
  const AbsolutePath below = StagingOf("vol") / "inner";
  driver().Always(kStage, InsteadOfActing([&](const DriverCall&) {
                    BindMount(driver().DirectoryOf("vol"), below);
                  }));
  ASSERT_THAT(Stage("vol"), Exits(0));
  EXPECT_EQ(Listed("vol")["state"], "staged");

  EXPECT_THAT(Unstage("vol"), ExitsSaying(4, below.str() + " is still mounted"));
  EXPECT_EQ(VolumeAt(below), "vol");
  driver().Next(kUnstage, InsteadOfActing([&](const DriverCall&) { Unmount(below); }));
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(VolumesInUse(), IsEmpty());
}

TEST_F(Staging, FilesThatHoldFlagsOrContextAreTheOwnersAlone) {
  ASSERT_THAT(Mount("vol", "a", {"--mount-flag", "key=private", "--context", "k=private"}),
              Exits(0));
  int holders = 0;
  for (const std::string& name : FilesUnder(layout().Own())) {
    const AbsolutePath file = layout().Own() / name;
    struct stat status = {};
    ASSERT_EQ(lstat(file.c_str(), &status), 0);
    if (!S_ISREG(status.st_mode) || ReadText(file).find("private") == std::string::npos) continue;
    ++holders;
    EXPECT_EQ(status.st_mode & ALLPERMS, 0600) << name;
  }
  EXPECT_GT(holders, 0);
}

}  // namespace
}  // namespace csi_shim::test
