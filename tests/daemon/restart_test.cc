// What survives the daemon's end.
#include <unistd.h>

#include <csignal>
#include <future>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "daemon_rig/daemon_test.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

using Restart = DaemonTest;

TEST_F(Restart, CallsNoDriverForHealthyVolumes) {
  StartDaemon();
  ApplyAndWait({Want("v", "a"), Want("w", "b")});
  EXPECT_THAT(StopDaemon(SIGTERM), Exits(0));
  EXPECT_EQ(ReadText(Target("a") / kCanary), "v");

  driver().ClearJournal();
  StartDaemon();
  ApplyAndWait({Want("v", "a"), Want("w", "b")});
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(Restart, AfterARebootBringsBackWhatIsWantedAndNothingManual) {
  StartDaemon();
  ApplyAndWait({Want("v", "a")});
  ASSERT_THAT(ShimOnDriver({"mount", "m", Target("m").str()}), Exits(0));
  StopDaemon(SIGKILL);
  sandbox().Reboot();
  driver().ClearJournal();

  StartDaemon();
  ASSERT_TRUE(Eventually([&] { return Listed("v")["targets"][0]["state"] == "published"; }));
  EXPECT_EQ(ReadText(Target("a") / kCanary), "v");
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kPublish));
  EXPECT_EQ(Listed("m")["targets"][0]["state"], "lost");
}

class KilledDuring : public DaemonTest, public testing::WithParamInterface<Rpc> {};

TEST_P(KilledDuring, FinishesTheWithdrawal) {
  const bool is_teardown =
      GetParam() == Rpc::kUnpublish || GetParam() == Rpc::kUnstage || GetParam() == Rpc::kDetach;
  const Barrier held;
  driver().Next(GetParam(),
                is_teardown ? WaitAt(held, Fail(Code::kUnavailable)) : ActThenWaitAt(held));
  StartDaemon();
  is_teardown ? ApplyAndWait({Want("v", "a")}) : Apply({Want("v", "a")});
  if (!is_teardown) held.AwaitArrivals();
  Apply({});
  held.AwaitArrivals();
  StopDaemon(SIGKILL);
  held.Open();
  driver().AwaitIdle();
  EXPECT_EQ(VolumesInUse().size(),
            GetParam() == Rpc::kAttach || GetParam() == Rpc::kDetach ? 0 : 1);

  StartDaemon();
  EXPECT_TRUE(Eventually([&] { return FilesUnder(layout().Wanted()).empty(); }));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Restart, KilledDuring,
                         testing::Values(Rpc::kAttach, Rpc::kStage, Rpc::kPublish, Rpc::kUnpublish,
                                         Rpc::kUnstage, Rpc::kDetach));

TEST_F(Restart, AMissingOrDamagedDesiredMountWithdrawsNothing) {
  StartDaemon();
  const std::vector<DesiredMount> mounts = {Want("v", "a"), Want("w", "b"), Want("x", "c")};
  ApplyAndWait(mounts);
  StopDaemon(SIGKILL);
  const auto files = FilesUnder(layout().Wanted());
  ASSERT_THAT(files, SizeIs(3));
  unlink((layout().Wanted() / files[0]).c_str());
  WriteText(layout().Wanted() / files[1], "");
  WriteText(layout().Wanted() / files[2], ReadText(layout().Wanted() / files[2]).substr(0, 40));
  driver().ClearJournal();

  StartDaemon({"--resync-period", "1ms"});
  EXPECT_THAT(Api().Apply("default", {}, /*prune=*/false, Duration(0), {}),
              FailsWith(ErrorCode::kRefused, Target("b").str()));
  ApplyAndWait({mounts[0], mounts[1]});
  EXPECT_THAT(driver().Changes("v"), IsEmpty());
  EXPECT_THAT(driver().Changes("w"), IsEmpty());
  EXPECT_THAT(driver().Changes("x"), ElementsAre(Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach));
  EXPECT_THAT(FilesUnder(layout().Wanted()), SizeIs(2));
}

TEST_F(Restart, AMountThatIsAskedForAgainGetsItsFileBack) {
  StartDaemon();
  const std::vector<DesiredMount> mounts = {Want("v", "a"), Want("w", "b"), Want("x", "c"),
                                            Want("y", "d")};
  ApplyAndWait(mounts);
  std::vector<AbsolutePath> files;
  for (const std::string& name : FilesUnder(layout().Wanted()))
    files.push_back(layout().Wanted() / name);
  ASSERT_THAT(files, SizeIs(4));
  unlink(files[0].c_str());
  WriteText(files[1], "");
  WriteText(files[2], ReadText(files[3]));
  unlink(files[3].c_str());
  ASSERT_EQ(symlink("nowhere", files[3].c_str()), 0);
  ApplyAndWait(mounts);

  StopDaemon(SIGKILL);
  for (const DesiredMount& mount : mounts) Unmount(mount.request.target);
  StartDaemon();
  for (const DesiredMount& mount : mounts) {
    EXPECT_TRUE(Eventually([&] { return LayersAt(mount.request.target) == 1; }));
  }
}

TEST_F(Restart, AnUnreadableRecordHoldsOnlyItsOwnVolume) {
  StartDaemon();
  ApplyAndWait({Want("v", "a"), Want("w", "b")});
  WriteText(RecordOf("v"), "{");
  Apply({});
  ASSERT_TRUE(EventuallySays("v", "its record is unreadable"));
  ASSERT_TRUE(Eventually([&] { return !Find("w"); }));
  EXPECT_THAT(Must(Api().VolumesInUse({})).unidentified, ElementsAre(StagingOf("v").str()));
  EXPECT_TRUE(driver().IsAttached("v"));
}

TEST_F(Restart, AMountedTargetThatLostItsRecordKeepsItsVolume) {
  StartDriver({.stages = false});
  StartDaemon();
  ApplyAndWait({Want("v", "a")});
  const AbsolutePath own = layout().VolumeDirectory(Must(VolumeKey::Of({driver().name(), "v"})));
  Must(SystemDisk().Unlink(own / Sha256Hex(Target("a").str())));
  Apply({});
  ASSERT_TRUE(EventuallySays("v", "its record is gone"));
  EXPECT_TRUE(driver().IsAttached("v"));

  Unmount(Target("a"));
  ApplyAndWait({});
  EXPECT_FALSE(driver().IsAttached("v"));
}

TEST_F(Restart, OnAFullDiskRefusesNewMountsAndStillTearsDown) {
  MountTmpfs(root(), "size=256k");
  StartDaemon();
  ApplyAndWait({Want("v", "a")});
  ASSERT_FALSE(SystemDisk().Write(root() / "filler", std::string(1 << 20, 'x'), {0600}));

  EXPECT_THAT(Api().Apply("default", {Want("w", "b")}, /*prune=*/true, Duration(0), {}),
              FailsWith(ErrorCode::kRefused, "No space"));
  ApplyAndWait({Want("v", "a")});
  EXPECT_EQ(driver().Count(Rpc::kUnpublish), 0);
  ApplyAndWait({});
  EXPECT_FALSE(driver().IsAttached("v"));
}

TEST_F(Restart, OneOwnersApplyThatCannotBeWrittenDisturbsNoOthersWait) {
  MountTmpfs(layout().Wanted(), "size=4k");
  StartDaemon();
  const Barrier staging;
  driver().Next(Rpc::kStage, WaitAt(staging));
  auto waiter = std::async(
      [&, mount = Want("v", "a")] { return Api().Mount(mount, std::chrono::minutes(1), {}); });
  staging.AwaitArrivals();
  DesiredMount other = Want("w", "b");
  other.owner = "other";
  EXPECT_THAT(Api().Mount(other, Duration(0), {}), FailsWith(ErrorCode::kRefused, "No space"));
  staging.Open();
  EXPECT_THAT(Must(waiter.get()), IsEmpty());
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kPublish));
}

TEST_F(Restart, SigtermCancelsACallAndKeepsItsRecord) {
  const Barrier never;
  driver().Next(Rpc::kStage, ActThenWaitAt(never));
  StartDaemon({"--timeout", "1h"});
  Apply({Want("v", "a")});
  never.AwaitArrivals();
  EXPECT_THAT(StopDaemon(SIGTERM), Exits(0));
  EXPECT_EQ(Listed("v")["state"], "uncertain");
  EXPECT_THAT(VolumesInUse(), ElementsAre("v"));
  EXPECT_EQ(LayersAt(StagingOf("v")), 1);
}

}  // namespace
}  // namespace csi_shim::test
