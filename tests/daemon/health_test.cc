// Mounts that are lost, broken or hung.
#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "daemon_rig/daemon_test.h"
#include "fakes/faulty_filesystem.h"
#include "library/engine.h"
#include "os/descriptor_io.h"
#include "os/system_disk.h"
#include "store/locked_volume.h"

namespace csi_shim::test {
namespace {

class Health : public DaemonTest {
 protected:
  void SetUp() override { StartDaemon({"--resync-period", "50ms"}); }

  bool EventuallyHolds(std::string_view target, const std::string& volume) {
    return Eventually([&] {
      const auto canary = ReadFile((Target(target) / kCanary).str(), 100);
      return canary && *canary == volume;
    });
  }

  std::size_t ChildrenOfDaemon() {
    std::size_t count = 0;
    const AbsolutePath proc = AbsolutePath() / "proc";
    for (const std::string& name : Must(SystemDisk().List(proc))) {
      const auto status = ReadFile((proc / name / "status").str(), 1 << 16);
      if (status && status->find(fmt::format("PPid:\t{}\n", daemon().pid())) != std::string::npos)
        ++count;
    }
    return count;
  }
};

// A volume that has been sound for a while is no longer read at each resync.
TEST_F(Health, WhatBefallsAVolumeAfterALongQuietIsStillNoticed) {
  const Words volumes = {"target",        "staging",    "stage-record",
                         "target-record", "attachment", "phase"};
  std::vector<DesiredMount> mounts;
  for (const std::string& volume : volumes) mounts.push_back(Want(volume, volume));
  ApplyAndWait(mounts);
  const Watcher watcher(Api());
  // Only a resync can tell the daemon of a manual volume, so each of these waits for another.
  for (const char* witness : {"first", "second", "third"}) {
    ASSERT_THAT(ShimOnDriver({"stage", witness}), Exits(0));
    ASSERT_TRUE(watcher.EventuallySees([&](const FeedEvent& event) {
      return event.volume && event.volume->staging_path == StagingOf(witness).str();
    }));
  }
  const std::uint64_t quiet = watcher.events().back().revision;

  const auto own = [&](const std::string& volume) {
    return layout().VolumeDirectory(Must(VolumeKey::Of({driver().name(), volume})));
  };
  Unmount(Target("target"));
  Unmount(StagingOf("staging"));
  WriteText(RecordOf("stage-record"), "{");
  WriteText(own("target-record") / (Sha256Hex(Target("target-record").str())), "{");
  WriteText(own("attachment") / "attachment", "{");
  Must(SystemDisk().Overwrite(own("phase") / "stage", 0, std::string(2048, ' '), false));
  for (const std::string& volume : volumes) {
    EXPECT_TRUE(watcher.EventuallySees([&](const FeedEvent& event) {
      return event.revision > quiet && event.volume &&
             event.volume->staging_path == StagingOf(volume).str();
    })) << volume;
  }
}

TEST_F(Health, ALostTargetIsReportedAndPublishedAgainAlone) {
  ApplyAndWait({Want("v", "a"), Want("v", "b")});
  const Watcher watcher(Api());
  driver().ClearJournal();
  {
    // A round that is under way would repair it with no report in between.
    const auto engine = Must(Engine::Open(root().str(), {}));
    const LockedVolume lock =
        Must(LockedVolume::Open(engine->root(), Must(VolumeKey::Of({driver().name(), "v"})), {}));
    Unmount(Target("a"));
  }
  ASSERT_TRUE(EventuallyHolds("a", "v"));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kPublish));
  EXPECT_EQ(driver().Calls(Rpc::kPublish)[0].target_path, Target("a").str());
  EXPECT_TRUE(watcher.EventuallySees([](const FeedEvent& event) {
    return event.volume &&
           std::ranges::count(event.volume->targets, ListedState::kLost, &TargetReport::state) == 1;
  }));
}

TEST_F(Health, ContentInALostTargetIsNeitherHiddenNorDeleted) {
  DesiredMount unsealed = Want("v", "a");
  unsealed.request.target_options.seal = false;
  ApplyAndWait({unsealed});
  daemon().Signal(SIGSTOP);
  Unmount(Target("a"));
  WriteText(Target("a") / "orphan", "written to the host's disk");
  daemon().Signal(SIGCONT);
  ASSERT_TRUE(EventuallySays("v", "content"));
  EXPECT_EQ(Listed("v")["targets"][0]["state"], "lost");
  Apply({});
  ASSERT_TRUE(EventuallySays("v", "unmounting"));
  EXPECT_EQ(ReadText(Target("a") / "orphan"), "written to the host's disk");
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kPublish));
}

TEST_F(Health, ALostStagingMountIsRestoredOnlyWhenEveryTargetIsDeclared) {
  ApplyAndWait({Want("v", "a")});
  ASSERT_THAT(ShimOnDriver({"mount", "v", Target("m").str()}), Exits(0));
  Unmount(StagingOf("v"));
  ASSERT_TRUE(EventuallySays("v", "staging mount is lost"));
  ApplyAndWait({Want("v", "a")});
  EXPECT_EQ(driver().Count(Rpc::kStage), 1);

  ASSERT_THAT(Shim({"umount", Target("m").str()}), Exits(0));
  EXPECT_TRUE(Eventually([&] { return LayersAt(StagingOf("v")) == 1; }));
  EXPECT_EQ(LayersAt(Target("a")), 1);
}

TEST_F(Health, ADriverThatBindsOnEveryFailedPublishGrowsNoStack) {
  const auto bind = [&](const DriverCall& call) {
    BindMount(StagingOf("v"), Must(AbsolutePath::Parse(call.target_path)));
  };
  driver().Always(Rpc::kPublish, Before(bind, Fail(Code::kUnavailable)));
  Apply({Want("v", "a")});
  ASSERT_TRUE(Eventually([&] { return driver().Count(Rpc::kPublish) >= 4; }));
  EXPECT_LE(LayersAt(Target("a")), 2);
  ApplyAndWait({});
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Health, ABrokenTargetIsReplacedAndItsSiblingUntouched) {
  SKIP_WITHOUT_ROOT();
  FaultyFilesystem faulty(sandbox() / "fuse");
  driver().Next(Rpc::kPublish, InsteadOfActing([&](const DriverCall&) {
                  BindMount(sandbox() / "fuse", Target("a"));
                }));
  ApplyAndWait({Want("v", "a")});
  ApplyAndWait({Want("v", "a"), Want("v", "b")});
  driver().ClearJournal();
  faulty.FailWith(ESTALE);
  ASSERT_TRUE(EventuallyHolds("a", "v"));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kUnpublish, Rpc::kPublish));
  EXPECT_EQ(LayersAt(Target("a")), 1);
}

TEST_F(Health, ABrokenStageIsMadeAgainUnderAllItsTargets) {
  SKIP_WITHOUT_ROOT();
  FaultyFilesystem faulty(sandbox() / "fuse");
  driver().Next(Rpc::kStage, InsteadOfActing([&](const DriverCall&) {
                  BindMount(sandbox() / "fuse", StagingOf("v"));
                }));
  ApplyAndWait({Want("v", "a"), Want("v", "b")});
  driver().ClearJournal();
  faulty.Die();
  ASSERT_TRUE(EventuallyHolds("a", "v"));
  ASSERT_TRUE(EventuallyHolds("b", "v"));
  EXPECT_EQ(driver().Count(Rpc::kUnstage), 1);
  EXPECT_EQ(driver().Count(Rpc::kDetach), 0);
  EXPECT_THAT(MountsUnder(sandbox() / "mnt"), SizeIs(2));
}

TEST_F(Health, TwentyHungMountsAreOnlyReportedAndStallNothing) {
  SKIP_WITHOUT_ROOT();
  const FaultyFilesystem faulty(sandbox() / "fuse");
  driver().Always(Rpc::kPublish, InsteadOfActing([&](const DriverCall& call) {
                    BindMount(sandbox() / "fuse", Must(AbsolutePath::Parse(call.target_path)));
                  }));
  std::vector<DesiredMount> mounts;
  mounts.reserve(20);
  for (int i = 0; i < 20; ++i) mounts.push_back(Want(std::to_string(i), std::to_string(i)));
  ApplyAndWait(mounts);
  driver().ClearScripts();
  driver().ClearJournal();
  faulty.Hang();
  for (int i = 0; i < 20; ++i) ASSERT_TRUE(EventuallySays(std::to_string(i), "is hung"));

  EXPECT_THAT(Must(Api().Mount(Want("well", "well"), std::chrono::minutes(1), {})), IsEmpty());
  EXPECT_THAT(Shim({"list"}), ExitsSaying(0, "is hung"));
  EXPECT_TRUE(Eventually([&] { return ChildrenOfDaemon() <= 20; })) << "probes pile up";
  EXPECT_THAT(StopDaemon(SIGTERM), Exits(0));
  StartDaemon({"--resync-period", "50ms"});
  EXPECT_TRUE(EventuallySays("0", "is hung"));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kPublish));

  faulty.Recover();
  EXPECT_TRUE(Eventually([&] { return Find("0")->report.problem.empty(); }));
}

}  // namespace
}  // namespace csi_shim::test
