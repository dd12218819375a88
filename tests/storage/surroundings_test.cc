// What lies around and under a target: a hung parent, an old kernel, and what a driver leaves.
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>

#include "daemon_rig/daemon_test.h"
#include "fakes/findings.h"
#include "fakes/scratch_disk.h"
#include "support/interception.h"

namespace csi_shim::test {
namespace {

class Surroundings : public DaemonTest {
 protected:
  ProgramResult MountAt(const std::string& volume, std::string_view target) {
    return ShimOnDriver({"mount", volume, Target(target).str()});
  }
};

// Target("fuse") is a FUSE filesystem with no cache, whose server can be stopped.
class HungParent : public Surroundings {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    MakeDirectory(sandbox() / "served");
    MakeDirectory(Target("fuse"));
    server_.emplace(Words{"bindfs", "-f", "-o", "entry_timeout=0,attr_timeout=0",
                          (sandbox() / "served").str(), Target("fuse").str()});
    ASSERT_TRUE(Eventually([&] { return LayersAt(Target("fuse")) == 1; }));
  }
  void Hang() { server_.value().Signal(SIGSTOP); }
  void Recover() { server_.value().Signal(SIGCONT); }

 private:
  std::optional<Background> server_;
};

TEST_F(HungParent, StallsNoCommand) {
  ASSERT_THAT(MountAt("inside", "fuse/deep/a"), Exits(0));
  Hang();
  EXPECT_THAT(VolumesInUse(), ElementsAre("inside"));
  EXPECT_THAT(Shim({"list"}), ExitsSaying(0, "inside"));
  EXPECT_THAT(Shim({"doctor"}).out, HasSubstr("does not answer"));
  EXPECT_THAT(MountAt("outside", "b"), Exits(0));
  EXPECT_THAT(Shim({"umount", Target("b").str()}), Exits(0));
  EXPECT_THAT(MountAt("new", "fuse/c"), ExitsSaying(4, "does not answer"));
  EXPECT_THAT(Shim({"umount", Target("fuse/deep/a").str()}), ExitsSaying(4, "does not answer"));
  EXPECT_THAT(Shim({"inspect", Target("fuse/deep/a").str()}).err, HasSubstr("does not answer"));
  Recover();
  EXPECT_THAT(Shim({"umount", Target("fuse/deep/a").str()}), Exits(0));
}

TEST_F(HungParent, StallsNoOtherVolumeOfTheDaemon) {
  StartDaemon({"--resync-period", "200ms", "--verify-period", "200ms"});
  ApplyAndWait({Want("inside", "fuse/a"), Want("outside", "b")});
  Hang();
  EXPECT_TRUE(EventuallySays("inside", "does not answer"));
  Unmount(Target("b"));
  EXPECT_TRUE(Eventually([&] { return LayersAt(Target("b")) == 1; }));
  DesiredMount more = Want("more", "c");
  more.owner = "other";
  EXPECT_THAT(Must(Api().Mount(more, std::chrono::seconds(60), {})), IsEmpty());
  Recover();
  ApplyAndWait({});
}

TEST_F(Surroundings, AKernelWithoutStatxIsRefusedByName) {
  for (const Words& words :
       {OnDriver({"mount", "a", Target("a").str()}), OnRoot({"doctor"}), OnRoot({"serve"})}) {
    MakeDirectory(root());
    EXPECT_THAT(RunIntercepted(words, {SYS_statx}, [](const SystemCall&) { return ENOSYS; }),
                ExitsSaying(3, "Linux 5.8"));
  }
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(Surroundings, ATargetWhoseSourceWasDeletedIsNotCalledMounted) {
  ASSERT_THAT(MountAt("v", "a"), Exits(0));
  std::filesystem::remove_all(driver().DirectoryOf("v").str());
  EXPECT_THAT(MountAt("v", "a"), Not(Exits(0)));
  EXPECT_THAT(Shim({"umount", Target("a").str()}), Exits(0));
}

TEST_F(Surroundings, ADriversOwnFileUnderItsMountDoesNotKeepItFromComingBack) {
  driver().Always(Rpc::kPublish,
                  Before([&](const DriverCall&) { WriteText(Target("a") / "iscsi.json", "{}"); }));
  ASSERT_THAT(MountAt("v", "a"), Exits(0));
  sandbox().Reboot();
  EXPECT_THAT(MountAt("v", "a"), Exits(0));
  EXPECT_EQ(ReadText(Target("a") / kCanary), "v");
}

TEST_F(Surroundings, ADriversSymlinkInPlaceOfAMountIsItsToRemove) {
  driver().Always(Rpc::kPublish, InsteadOfActing([&](const DriverCall& call) {
                    std::filesystem::remove(call.target_path);
                    std::filesystem::create_symlink(driver().DirectoryOf(call.volume).str(),
                                                    call.target_path);
                  }));
  driver().Always(Rpc::kUnpublish, InsteadOfActing([](const DriverCall& call) {
                    std::filesystem::remove(call.target_path);
                  }));
  MakeDirectory(sandbox() / "mnt");
  std::filesystem::create_symlink("mnt", (sandbox() / "alias").str());
  for (const char* spelling : {"mnt/a", "mnt/a/", "alias/a", "mnt/./a/."}) {
    const std::string path = sandbox().path().str() + "/" + spelling;
    ASSERT_THAT(ShimOnDriver({"mount", "v", Target("a").str(), "--no-verify"}), Exits(0));
    EXPECT_THAT(ShimOnDriver({"mount", "v", path, "--no-verify"}), Exits(0)) << spelling;
    EXPECT_THAT(FindingsOf(Shim({"doctor", "--json"})),
                Not(Contains(testing::Field(&Found::kind, "stray-data"))));
    EXPECT_THAT(Shim({"umount", path}), Exits(0)) << spelling;
    EXPECT_THAT(Leftovers(), IsEmpty()) << spelling;
    EXPECT_EQ(ReadText(driver().DirectoryOf("v") / kCanary), "v");
  }
}

TEST_F(Surroundings, AStrangersTmpfsIsNoCureForOurs) {
  StartDriver({.stages = false}).Always(Rpc::kPublish, InsteadOfActing([&](const DriverCall&) {
                                          MountTmpfs(Target("a"));
                                        }));
  ASSERT_THAT(MountAt("v", "a"), Exits(0));
  MountTmpfs(Target("a"));
  EXPECT_THAT(MountAt("v", "a"), ExitsSaying(3, "not the one that the driver made"));
  Unmount(Target("a"));
  EXPECT_THAT(MountAt("v", "a"), Exits(0));
  // The next one is likely to get its number.
  Unmount(Target("a"));
  MountTmpfs(Target("a"));
  EXPECT_THAT(MountAt("v", "a"), ExitsSaying(3, "not the one that the driver made"));
}

TEST_F(Surroundings, ABtrfsThatGetsTheNumberOfOurTmpfsDoesNotHoldIt) {
  SKIP_WITHOUT_ROOT();
  const ScratchDisk stranger(sandbox(), sandbox() / "stranger", "btrfs", 128);
  MustRun({"umount", (sandbox() / "stranger").str()});
  StartDriver({.stages = false}).Always(Rpc::kPublish, InsteadOfActing([&](const DriverCall&) {
                                          MountTmpfs(Target("a"));
                                        }));
  ASSERT_THAT(MountAt("v", "a"), Exits(0));
  driver().Always(Rpc::kUnpublish, After([&](const DriverCall&) { stranger.Mount(); }));
  EXPECT_THAT(Shim({"umount", Target("a").str()}), Exits(0));
}

TEST_F(Surroundings, StorageThatIsDownLeavesTheSealOfALostMountOn) {
  SKIP_WITHOUT_ROOT();
  ASSERT_THAT(MountAt("v", "a"), Exits(0));
  Unmount(Target("a"));
  const auto write = [&](const DriverCall&) {
    EXPECT_ANY_THROW(WriteText(Target("a") / "data", "astray"));
  };
  driver().Always(Rpc::kPublish, Before(write, Fail(Code::kInternal)));
  EXPECT_THAT(MountAt("v", "a"), Exits(4));
  driver().ClearScripts();
  EXPECT_THAT(MountAt("v", "a"), Exits(0));
}

TEST_F(Surroundings, APassingFailureInARepairLeavesTheSealOn) {
  SKIP_WITHOUT_ROOT();
  ASSERT_THAT(MountAt("v", "a"), Exits(0));
  Unmount(Target("a"));
  driver().Next(Rpc::kPublish, Fail(Code::kInternal));
  driver().Next(Rpc::kPublish, SucceedWithoutActing());
  driver().Next(Rpc::kPublish, Before([&](const DriverCall&) {
                  EXPECT_ANY_THROW(WriteText(Target("a") / "data", "astray"));
                }));
  EXPECT_THAT(MountAt("v", "a"), Exits(0));
}
}  // namespace
}  // namespace csi_shim::test
