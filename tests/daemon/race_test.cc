// Orders of events that have broken kubelet, forced.
#include <algorithm>
#include <set>

#include "daemon_rig/daemon_test.h"

namespace csi_shim::test {
namespace {

class Race : public DaemonTest {
 protected:
  void SetUp() override { StartDaemon({"--resync-period", "1ms"}); }
};

// Kubelet started a second UnmountDevice from a snapshot taken while the first was running. Here
// every resync during the first unstage still sees the volume staged and unwanted.
TEST_F(Race, AStepIsNotStartedAgainFromAnOlderLook) {
  ApplyAndWait({Want("v", "a")});
  const Barrier unstaging;
  driver().Next(Rpc::kUnstage, WaitAt(unstaging));
  Apply({});
  unstaging.AwaitArrivals();
  // Only a resync can tell the daemon of a manual volume, so this proves that one has run since.
  const Watcher watcher(Api());
  ASSERT_THAT(ShimOnDriver({"stage", "marker"}), Exits(0));
  ASSERT_TRUE(watcher.EventuallySees([](const FeedEvent& event) {
    return event.volume && event.volume->volume->handle == "marker";
  }));

  unstaging.Open();
  ApplyAndWait({});
  EXPECT_THAT(driver().Changes("v"), ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kPublish,
                                                 Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach));
}

TEST_F(Race, AVolumeWithdrawnWhileStagingStaysInUseAndIsNeverPublished) {
  const Barrier staging;
  driver().Next(Rpc::kStage, WaitAt(staging));
  Apply({Want("v", "a")});
  staging.AwaitArrivals();
  Apply({});
  EXPECT_THAT(VolumesInUse(), ElementsAre("v"));
  staging.Open();
  ApplyAndWait({});
  EXPECT_THAT(driver().Changes(),
              ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kUnstage, Rpc::kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Race, ANewUserWaitsForTheUnstageUnderWay) {
  ApplyAndWait({Want("v", "a")});
  const Barrier unstaging;
  driver().Next(Rpc::kUnstage, WaitAt(unstaging));
  Apply({});
  unstaging.AwaitArrivals();
  driver().ClearJournal();
  Apply({Want("v", "a")});
  unstaging.Open();
  ApplyAndWait({Want("v", "a")});
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kStage, Rpc::kPublish));
  EXPECT_THAT(driver().Overlaps(), IsEmpty());
  EXPECT_EQ(ReadText(Target("a") / kCanary), "v");
}

// Kubernetes queued a resync's stale copy behind a delete, and the object came back to life.
TEST_F(Race, NoResyncBringsBackAWithdrawnMount) {
  StartDriver({.mounts = false});
  const Watcher slow_consumer(Api(), 0, Duration(3));
  constexpr int kRounds = 60;
  constexpr int kAlive = 5;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<DesiredMount> mounts;
    for (int i = round; i < round + kAlive; ++i)
      mounts.push_back(Want(std::to_string(i), std::to_string(i)));
    round % 4 == 0 ? ApplyAndWait(mounts) : Apply(mounts);
  }
  ApplyAndWait({});
  Apply({Want("last", "last")});
  ASSERT_TRUE(slow_consumer.EventuallySees([](const FeedEvent& event) {
    return event.volume && event.volume->volume->handle == "last";
  }));

  std::set<std::string> removed;
  std::uint64_t revision = 0;
  for (const FeedEvent& event : slow_consumer.events()) {
    EXPECT_GT(event.revision, std::exchange(revision, event.revision));
    if (!event.volume) continue;
    EXPECT_FALSE(removed.contains(event.volume->volume->handle)) << event.volume->volume->handle;
    if (event.type == FeedEvent::Type::kRemoved) removed.insert(event.volume->volume->handle);
  }
  EXPECT_GE(removed.size(), kRounds - 4);
  for (const std::string& volume : removed) {
    EXPECT_LE(std::ranges::count(driver().Changes(volume), Rpc::kStage), 1) << volume;
    EXPECT_FALSE(driver().IsAttached(volume)) << volume;
  }
  EXPECT_THAT(driver().Overlaps(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
