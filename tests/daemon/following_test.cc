// What the daemon learns with no resync: from mount events, and by asking drivers.
#include <sys/mount.h>

#include <csignal>

#include "daemon_rig/daemon_test.h"
#include "fakes/disk_driver.h"
#include "fakes/faulty_filesystem.h"

namespace csi_shim::test {
namespace {

class Following : public DaemonTest {
 protected:
  void SetUp() override { StartDaemon({"--resync-period", "24h"}); }

  bool EventuallyShows(std::string_view target, const std::string& volume) {
    return Eventually([&] { return LabelAt(Target(target)) == volume; });
  }
};

TEST_F(Following, WhatIsUnmountedOrMovedAwayComesBack) {
  ApplyAndWait({Want("v", "a")});
  for (int round = 0; round < 5; ++round) {
    Unmount(Target("a"));
    ASSERT_TRUE(EventuallyShows("a", "v"));
  }
  Unmount(StagingOf("v"));
  ASSERT_TRUE(Eventually([&] { return LayersAt(StagingOf("v")) == 1; }));
  ApplyAndWait({Want("v", "a")});
  MakeDirectory(Target("moved"));
  ASSERT_EQ(mount(Target("a").c_str(), Target("moved").c_str(), nullptr, MS_MOVE, nullptr), 0);
  EXPECT_TRUE(EventuallyShows("a", "v"));
}

TEST_F(Following, AFirstStageThatMountedNothingIsSentAgain) {
  driver().Next(Rpc::kStage, SucceedWithoutActing());
  ApplyAndWait({Want("v", "a")});
  EXPECT_EQ(LabelAt(Target("a")), "v");
}

TEST_F(Following, ACoverIsReportedForAsLongAsItIsThere) {
  ApplyAndWait({Want("v", "a")});
  driver().ClearJournal();
  MountTmpfs(Target("a"));
  ASSERT_TRUE(EventuallySays("v", "a stranger's"));
  Unmount(Target("a"));
  EXPECT_TRUE(Eventually([&] { return Find("v")->report.problem.empty(); }));
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(Following, ADeclaredTargetRefusesWritesThroughARestageThatFails) {
  SKIP_WITHOUT_ROOT();
  FaultyFilesystem filesystem(driver().DirectoryOf("v"));
  ApplyAndWait({Want("v", "a")});
  driver().Always(Rpc::kStage, Fail(Code::kInternal, "host is down"));
  filesystem.FailWith(EHOSTDOWN);
  StopDaemon(SIGTERM);
  StartDaemon({"--resync-period", "50ms"});
  ASSERT_TRUE(EventuallySays("v", "host is down"));
  ASSERT_EQ(LayersAt(Target("a")), 0);
  EXPECT_ANY_THROW(WriteText(Target("a/file"), "astray"));

  ApplyAndWait({});
  EXPECT_FALSE(Exists(Target("a")));
}

TEST_F(Following, TheSealOfALiveTargetFollowsItsDeclaration) {
  SKIP_WITHOUT_ROOT();
  DesiredMount unsealed = Want("v", "a");
  unsealed.request.target_options.seal = false;
  DesiredMount later_sealed = unsealed;
  later_sealed.request.target = Target("b");
  ApplyAndWait({Want("v", "a"), later_sealed});
  driver().ClearJournal();
  ApplyAndWait({unsealed, Want("v", "b")});
  EXPECT_THAT(driver().Changes(), IsEmpty());

  StopDaemon(SIGTERM);
  sandbox().Reboot();
  EXPECT_NO_THROW(WriteText(Target("a/file"), "on the host"));
  EXPECT_ANY_THROW(WriteText(Target("b/file"), "astray"));
}

class DriversWord : public DaemonTest, public testing::WithParamInterface<bool> {};

TEST_P(DriversWord, IsReportedUntilItChangesAndUndoesNothing) {
  StartDriver({.has_health_call = GetParam(), .ailment = "a replica is missing"});
  StartDaemon({"--resync-period", "24h", "--verify-period", "80ms"});
  const Watcher watcher(Api());
  ApplyAndWait({Want("v", "a")});
  ASSERT_TRUE(watcher.EventuallySees([](const FeedEvent& event) {
    return event.volume && event.volume->problem.ends_with("a replica is missing");
  }));
  EXPECT_THAT(Shim({"list"}), ExitsSaying(0, "a replica is missing"));
  EXPECT_THAT(Shim({"doctor"}), ExitsSaying(1, "a replica is missing"));
  EXPECT_EQ(driver().Count(GetParam() ? Rpc::kStats : Rpc::kHealth), 0);
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kPublish));

  StartDriver({.has_health_call = GetParam()}).SetAttached("v", true);
  EXPECT_TRUE(Eventually([&] { return Find("v")->report.problem.empty(); }));
  EXPECT_EQ(LabelAt(Target("a")), "v");
}

TEST_P(DriversWord, ThatNeverComesHoldsUpNoUnmount) {
  StartDriver({.has_health_call = GetParam()});
  const Barrier barrier;
  driver().Always(GetParam() ? Rpc::kHealth : Rpc::kStats, WaitAt(barrier));
  StartDaemon({"--verify-period", "80ms"});
  ApplyAndWait({Want("v", "a"), Want("w", "b")});
  barrier.AwaitArrivals();
  ApplyAndWait({});
  EXPECT_THAT(Leftovers(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(By, DriversWord, testing::Bool(), [](const auto& has_call) {
  return has_call.param ? "HealthCall" : "VolumeCondition";
});

}  // namespace
}  // namespace csi_shim::test
