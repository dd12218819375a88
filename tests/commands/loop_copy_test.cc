// The built-in driver's snapshots and clones, on real disks.
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>

#include "commands/command_test.h"
#include "fakes/scratch_disk.h"
#include "support/interception.h"

namespace csi_shim::test {
namespace {

class LoopCopies : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }

  void CreateAndMount(const std::string& name, const Words& more) {
    MustRun(OnRoot(Words{"create", name, "--driver", "loop"} + more));
    MustRun(OnRoot({"mount", name, Target(name).str()}));
  }
  std::uintmax_t CapacityOf(std::string_view name) {
    return std::filesystem::space(Target(name).str()).capacity;
  }
  AbsolutePath DirectoryOf(std::string_view name) {
    return layout().LoopDriverState() / "volumes" / name;
  }
};

// The disk, and the volumes' own filesystem.
class LoopCopiesOn : public LoopCopies,
                     public testing::WithParamInterface<std::pair<std::string, std::string>> {};

TEST_P(LoopCopiesOn, TheyMountBesideTheirSourceGrowAndKeepTheirRoom) {
  const ScratchDisk disk(sandbox(), root(), GetParam().first, 1600);
  CreateAndMount("v", {"--size", "300Mi", "--fs-type", GetParam().second});
  WriteText(Target("v/file"), "then");
  ASSERT_THAT(Shim({"snapshot", "create", "v", "s"}), ExitsSaying(0, "were held for"));
  EXPECT_LT(
      std::stoi(RunToEnd({"du", "-sm", (layout().LoopDriverState() / "snapshots").str()}).out),
      100);
  WriteText(Target("v/file"), "now");
  CreateAndMount("restore", {"--from-snapshot", "s", "--size", "400Mi"});
  CreateAndMount("clone", {"--from", "v"});
  EXPECT_EQ(ReadText(Target("restore/file")), "then");
  EXPECT_EQ(ReadText(Target("clone/file")), "now");
  EXPECT_GT(CapacityOf("restore"), CapacityOf("v") + (80 << 20));

  disk.Fill();
  const std::string content(8 << 20, 'x');
  for (const std::string name : {"v", "restore", "clone"}) {
    WriteText(Target(name) / "file", content + name);
    EXPECT_THAT(RunToEnd({"sync", (Target(name) / "file").str()}), Exits(0)) << name;
  }
  disk.MakeRoom();
  for (const std::string name : {"v", "restore", "clone"}) {
    ASSERT_THAT(Umount(name), Exits(0));
    MustRun(OnRoot({"mount", name, Target(name).str()}));
    EXPECT_TRUE(ReadText(Target(name) / "file") == content + name) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Disks, LoopCopiesOn,
                         testing::Values(std::pair("ext4", "xfs"), std::pair("xfs", "ext4"),
                                         std::pair("btrfs", "ext4")),
                         [](const auto& test) {
                           return test.param.second + "_on_" + test.param.first;
                         });

TEST_F(LoopCopies, AFilesystemIsThawedWhoeverIsKilledInsideTheFreeze) {
  CreateAndMount("v", {"--size", "64Mi"});
  const UniqueFd volume(open(Target("v").c_str(), O_RDONLY | O_CLOEXEC));
  const auto is_frozen = [&] {
    return ioctl(volume.get(), FIFREEZE, 0) != 0 || ioctl(volume.get(), FITHAW, 0) != 0;
  };
  const Words take = OnRoot({"snapshot", "create", "v", "s"});
  for (const bool kills_helper : {false, true}) {
    pid_t helper = 0;
    bool was_frozen = false;
    RunIntercepted(take, {SYS_ioctl}, [&](const SystemCall& call) {
      if (call.arguments[1] == FIFREEZE) helper = call.thread;
      if (call.arguments[1] != FICLONE || helper == 0) return 0;
      was_frozen = is_frozen();
      if (kills_helper) kill(helper, SIGKILL);
      kill(call.thread, SIGKILL);
      return 0;
    });
    ASSERT_TRUE(was_frozen);
    // With nobody left, it takes the next call for the volume.
    if (kills_helper) MustRun(take);
    EXPECT_TRUE(Eventually([&] { return !Exists(DirectoryOf("v") / "frozen"); }));
    ASSERT_FALSE(is_frozen());
  }
  EXPECT_THAT(Shim({"snapshot", "delete", "s"}), Exits(0));
  EXPECT_THAT(FilesUnder(layout().LoopDriverState()), Not(Contains(testing::EndsWith("s/image"))));
}

TEST_F(LoopCopies, ADirectoryKeepsItsOwnersModesAndLinks) {
  CreateAndMount("v", {"--parameter", "backing=directory"});
  const std::string look = R"(cd "$0"; stat -c '%n %u %a %h %N' *)";
  MustRun({"sh", "-ec", R"(cd "$0"; echo 1 >a; ln a b; ln -s /etc c; chown 7 a; chmod 4750 a)",
           Target("v").str()});
  CreateAndMount("clone", {"--from", "v"});
  EXPECT_THAT(RunToEnd({"sh", "-c", look, Target("clone").str()}).out,
              AllOf(HasSubstr("a 7 4750 2"), HasSubstr("'c' -> '/etc'")));
}

TEST_F(LoopCopies, AVolumeThatWasCopiedFromAnotherHostIsListedAndMounts) {
  CreateAndMount("v", {"--size", "16Mi"});
  WriteText(Target("v/file"), "data");
  ASSERT_THAT(Umount("v"), Exits(0));
  MustRun({"cp", "-a", DirectoryOf("v").str(), DirectoryOf("moved").str()});
  EXPECT_THAT(Shim({"list", "--all"}), ExitsSaying(0, "moved"));
  ASSERT_THAT(Shim({"mount", "moved", Target("a").str(), "--driver", "loop"}), Exits(0));
  EXPECT_EQ(ReadText(Target("a/file")), "data");
}

TEST_F(LoopCopies, WhileTheirOwnDiskIsAwayNoVolumeIsMadeOrPassesForDeleted) {
  MakeDirectory(sandbox() / "disk");
  MakeDirectory(layout().Own());
  std::filesystem::create_directory_symlink((sandbox() / "disk").str(),
                                            layout().LoopDriverState().str());
  ASSERT_THAT(Shim({"create", "v", "--driver", "loop", "--size", "16Mi"}), Exits(0));
  EXPECT_TRUE(Exists(sandbox() / "disk/volumes/v/image"));
  std::filesystem::rename((sandbox() / "disk").str(), (sandbox() / "away").str());
  EXPECT_THAT(Shim({"create", "v", "--driver", "loop", "--size", "16Mi"}), Not(Exits(0)));
  EXPECT_THAT(Shim({"delete", "v"}), Not(Exits(0)));
  std::filesystem::rename((sandbox() / "away").str(), (sandbox() / "disk").str());
  EXPECT_THAT(Shim({"mount", "v", Target("a").str()}), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
