// Mounts that are there and of no more use, and slow ones that are.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <filesystem>

#include "commands/command_test.h"
#include "fakes/faulty_filesystem.h"

namespace csi_shim::test {
namespace {

class Impaired : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }

  void CreateAndMount(const Words& options = {"--size", "16Mi"}) {
    ASSERT_THAT(Shim(Words{"create", "v", "--driver", "loop"} + options), Exits(0));
    ASSERT_THAT(Shim({"mount", "v", Target("a").str()}), Exits(0));
    ASSERT_THAT(Shim({"doctor"}), Exits(0));
  }
  void ExpectReported(const std::string& trouble) {
    EXPECT_THAT(Shim({"list"}), ExitsSaying(0, trouble));
    EXPECT_THAT(Shim({"doctor"}), ExitsSaying(1, trouble));
  }
  void ShutDownTheFilesystem() {
    std::uint32_t flush_the_log = 1;
    const UniqueFd directory(open(Target("a").c_str(), O_RDONLY | O_CLOEXEC));
    ASSERT_EQ(ioctl(directory.get(), _IOR('X', 125, std::uint32_t), &flush_the_log), 0);
  }
};

TEST_F(Impaired, AnExt4ThatHasMetErrors) {
  CreateAndMount();
  const std::string device = sandbox().LoopDevices().at(0).substr(std::string_view("/dev/").size());
  WriteText(AbsolutePath() / "sys/fs/ext4" / device / "trigger_fs_error", "test");
  // The kernel counts errors in the background.
  ASSERT_TRUE(Eventually([&] { return Shim({"doctor"}).exit_code == 1; }));
  ExpectReported("needs an fsck");
}

TEST_F(Impaired, AnExt4ThatHasGivenUpWritingIsLeftToItsReaders) {
  CreateAndMount({"--size", "16Mi", "--mount-flag", "errors=remount-ro"});
  WriteText(Target("a/file"), "still readable");
  RunToEnd({"mount", "-o", "remount,abort", Target("a").str()});
  ASSERT_ANY_THROW(WriteText(Target("a/new"), ""));
  ExpectReported("gone read-only");
  EXPECT_THAT(Shim({"mount", "v", Target("b").str()}), ExitsSaying(3, "needs a restage"));
  EXPECT_EQ(ReadText(Target("a/file")), "still readable");
}

TEST_F(Impaired, AnExt4ThatHasShutDownIsMountedAnew) {
  CreateAndMount();
  ShutDownTheFilesystem();
  ExpectReported("is broken");
  ASSERT_THAT(Shim({"mount", "v", Target("a").str()}), Exits(0));
  WriteText(Target("a/file"), "writable again");
}

TEST_F(Impaired, SoIsAnXfs) {
  CreateAndMount({"--size", "320Mi", "--fs-type", "xfs"});
  ShutDownTheFilesystem();
  EXPECT_THAT(Shim({"doctor"}), ExitsSaying(1, "is broken"));
  ASSERT_THAT(Shim({"mount", "v", Target("a").str()}), Exits(0));
  WriteText(Target("a/file"), "writable again");
}

TEST_F(Impaired, ARawTargetWhoseDeviceFileIsDeleted) {
  CreateAndMount({"--size", "16Mi", "--block"});
  struct stat device = {};
  ASSERT_EQ(stat(Target("a").c_str(), &device), 0);
  const AbsolutePath file = sandbox() / "device";
  ASSERT_EQ(mknod(file.c_str(), S_IFBLK | 0600, device.st_rdev), 0);
  driver().Next(kPublish,
                InsteadOfActing([&](const DriverCall&) { BindMount(file, Target("b")); }));
  ASSERT_THAT(Mount("raw", "b", {"--block"}), Exits(0));
  std::filesystem::remove(file.str());
  ExpectReported("its device file is deleted");
}

TEST_F(Impaired, ADirectoryThatIsDeletedUnderItsMount) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  std::filesystem::remove((driver().DirectoryOf("v") / kCanary).str());
  std::filesystem::remove(driver().DirectoryOf("v").str());
  ExpectReported("is deleted");
  EXPECT_THAT(Umount("a"), Exits(0));
}

TEST_F(Impaired, AThinLoopVolumeOnAFullDisk) {
  MountTmpfs(root(), "size=24m");
  ASSERT_THAT(
      Shim({"create", "v", "--driver", "loop", "--size", "16Mi", "--parameter", "thin=true"}),
      Exits(0));
  ASSERT_THAT(Shim({"mount", "v", Target("a").str()}), Exits(0));
  RunToEnd({"cp", "/dev/zero", (root() / "filler").str()});
  EXPECT_THAT(Shim({"doctor"}), ExitsSaying(1, "volume-abnormal"));
}

TEST_F(Impaired, AReadOnlyStageForAWriterGetsANote) {
  driver().Always(kStage, InsteadOfActing([&](const DriverCall& call) {
                    BindMount(driver().DirectoryOf(call.volume), StagingOf(call.volume),
                              /*read_only=*/true);
                  }));
  EXPECT_THAT(Stage("staged"), ExitsSaying(0, "although it was asked for writing"));
  EXPECT_THAT(Mount("v", "a"), ExitsSaying(0, "although it was asked for writing"));
  EXPECT_EQ(Mount("v", "b", {"--read-only"}).err, "");
}

TEST_F(Impaired, AFilesystemThatIsSlowToCountItsSpaceWorks) {
  const FaultyFilesystem filesystem(driver().DirectoryOf("v"));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  filesystem.HangOnStatfsAlone();
  EXPECT_THAT(Mount("v", "b"), Exits(0));
  EXPECT_THAT(Shim({"doctor"}), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
