// Promise 7 on real filesystems: every teardown works although the root's has no block left.
#include "daemon_rig/daemon_test.h"
#include "fakes/findings.h"
#include "fakes/scratch_disk.h"

namespace csi_shim::test {
namespace {

class FullRoot : public DaemonTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    disk_.emplace(sandbox(), root(), GetParam().substr(0, GetParam().find('_')), 300);
  }

  const ScratchDisk& disk() { return disk_.value(); }

  // A snapshot shares every block, so even an overwrite needs a new one.
  void Fill() {
    if (GetParam().ends_with("snapshot") && !Exists(root() / "snapshot")) {
      MustRun({"btrfs", "subvolume", "snapshot", root().str(), (root() / "snapshot").str()});
    }
    disk().Fill();
  }

 private:
  std::optional<ScratchDisk> disk_;
};

// The volume's directory has each number of entries in its turn, across the end of a block.
TEST_P(FullRoot, UnmountsEachOfManyTargetsThoughTheRoomIsTakenAgain) {
  constexpr int kTargets = 60;
  for (int i = 0; i < kTargets; ++i) {
    ASSERT_THAT(ShimOnDriver({"mount", "v", Target(std::to_string(i)).str()}), Exits(0));
  }
  Fill();
  EXPECT_THAT(ShimOnDriver({"mount", "w", Target("new").str()}), ExitsSaying(3, "No space left"));
  for (int i = 0; i < kTargets; ++i) {
    const bool is_forced = i % 3 == 1;
    if (is_forced) {
      Unmount(Target(std::to_string(i)));
      driver().Next(Rpc::kUnpublish, Fail(Code::kInternal));
    }
    Fill();
    ASSERT_THAT(Shim(Words{"umount", Target(std::to_string(i)).str()} +
                     (is_forced ? Words{"--force"} : Words())),
                Exits(0))
        << i;
  }
  EXPECT_THAT(Leftovers(), ElementsAre(testing::StartsWith("/dev/loop")));
}

TEST_P(FullRoot, WithdrawsManyDeclaredMountsForGood) {
  constexpr int kMounts = 170;
  std::vector<DesiredMount> mounts;
  mounts.reserve(kMounts);
  for (int i = 0; i < kMounts; ++i)
    mounts.push_back(Want(std::to_string(i % 3), std::to_string(i)));
  StartDaemon();
  ApplyAndWait(mounts);
  Fill();
  mounts.pop_back();
  ApplyAndWait(mounts);
  // The withdrawal is all that the next daemon has to go by.
  Fill();
  driver().Stop();
  Apply({});
  StopDaemon(SIGKILL);
  driver().Start();
  StartDaemon();
  EXPECT_TRUE(Eventually([&] { return VolumesInUse().empty(); }));
  ApplyAndWait({});
  EXPECT_THAT(FilesUnder(layout().Wanted()), IsEmpty());
  EXPECT_THAT(Leftovers(), ElementsAre(testing::StartsWith("/dev/loop")));
}

INSTANTIATE_TEST_SUITE_P(On, FullRoot,
                         testing::Values("ext4", "xfs", "btrfs", "btrfs_with_snapshot"),
                         [](const auto& type) { return type.param; });

using ReadOnlyRoot = ShimTest;

TEST_F(ReadOnlyRoot, IsAFindingWhoseFixLetsTheUnmountThrough) {
  MountTmpfs(root());
  ASSERT_THAT(ShimOnDriver({"mount", "v", Target("a").str()}), Exits(0));
  MustRun({"mount", "-o", "remount,ro", root().str()});
  EXPECT_THAT(Shim({"umount", Target("a").str()}), ExitsSaying(3, "Read-only file system"));
  const std::vector<Found> findings = FindingsOf(Shim({"doctor", "--json"}));
  ASSERT_THAT(findings, ElementsAre(Is("error", "root-read-only", root())));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Shim({"umount", Target("a").str()}), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
