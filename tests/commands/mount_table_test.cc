// Mounts that are not ours: twins, binds, other namespaces.
#include <sys/mount.h>

#include <csignal>

#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

class OtherMounts : public CommandTest {
 protected:
  // A process that has mounted on `directory` in a namespace of its own.
  static std::unique_ptr<Background> MountElsewhere(const AbsolutePath& directory) {
    auto process = std::make_unique<Background>(
        Words{"unshare", "--mount", "sh", "-c",
              R"(mount -t tmpfs tmpfs "$0" && echo mounted && exec sleep 600)", directory.str()});
    EXPECT_TRUE(Eventually([&] { return !process->out().empty(); })) << process->err();
    return process;
  }
};

TEST_F(OtherMounts, TwinsOfASharedRootDoNotHoldTheUnstage) {
  const AbsolutePath disk = sandbox() / "disk";
  MountTmpfs(disk);
  ASSERT_EQ(mount(nullptr, disk.c_str(), nullptr, MS_SHARED, nullptr), 0);
  BindMount(disk, root());
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  ASSERT_THAT(MountsUnder(disk), SizeIs(2));

  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), ElementsAre("a mount at " + disk.str()));
}

TEST_F(OtherMounts, TwoVolumesOfOneShareEachUnstageByThemselves) {
  BindMount(driver().DirectoryOf("first"), driver().DirectoryOf("second"));
  ASSERT_THAT(Mount("first", "a"), Exits(0));
  ASSERT_THAT(Mount("second", "b"), Exits(0));

  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(VolumesInUse(), ElementsAre("second"));
  EXPECT_EQ(VolumeAt(Target("b")), "first");
  EXPECT_THAT(Umount("b"), Exits(0));
}

TEST_F(OtherMounts, SomeonesBindOfTheVolumeHoldsTheUnstageAndIsNamed) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  MakeDirectory(Target("a/part"));
  BindMount(Target("a/part"), Target("theirs"));

  EXPECT_THAT(Umount("a"), ExitsSaying(3, Target("theirs").str()));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish));
  Unmount(Target("theirs"));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(OtherMounts, CleanUpDeletesNothingThroughABindOfTheSameFilesystem) {
  const AbsolutePath data = driver().DirectoryOf("bystander");
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  const AbsolutePath beside = StagingOf("vol").Parent() / "extra";
  BindMount(data, beside);
  driver().Next(kUnpublish, After([&](const DriverCall&) { BindMount(data, Target("a/inner")); }));

  EXPECT_THAT(Umount("a"), Exits(4));
  EXPECT_THAT(Umount("a", {"--force"}), Exits(3));
  EXPECT_EQ(VolumeAt(Target("a/inner")), "bystander");
  Unmount(Target("a/inner"));
  EXPECT_THAT(Umount("a", {"--force"}), Exits(0));
  EXPECT_EQ(VolumeAt(beside), "bystander");
}

TEST_F(OtherMounts, AStagingMountThatVanishedIsStagedAgainBeforeAPublish) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  NewChanges();
  Unmount(StagingOf("vol"));
  EXPECT_EQ(Listed("vol")["state"], "uncertain");
  EXPECT_THAT(Shim({"publish", "vol", Target("a").str()}), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kPublish));
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
}

TEST_F(OtherMounts, AFilesystemThatWentReadOnlyTakesNoNewWriter) {
  const AbsolutePath storage = driver().DirectoryOf("vol");
  MountTmpfs(storage);
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  ASSERT_EQ(mount(nullptr, storage.c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), 0);

  EXPECT_THAT(Mount("vol", "b"), ExitsSaying(3, "needs a restage"));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(Mount("vol", "b", {"--read-only"}), Exits(0));
}

TEST_F(OtherMounts, ForceRipsNoMountOutOfAnotherNamespace) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  Unmount(StagingOf("vol"));
  const auto holder = MountElsewhere(StagingOf("vol"));
  driver().Stop();

  EXPECT_THAT(Unstage("vol", {"--force"}), ExitsSaying(3, std::to_string(holder->pid())));
  holder->Stop(SIGKILL);
  EXPECT_THAT(Unstage("vol", {"--force"}), Exits(0));
}

TEST_F(OtherMounts, AStageThatMountedInTheDriversOwnNamespaceAndFailedKeepsItsRecord) {
  std::unique_ptr<Background> holder;
  driver().Next(kStage,
                Before([&](const DriverCall&) { holder = MountElsewhere(StagingOf("vol")); },
                       Fail(Code::kInternal)));
  EXPECT_THAT(Stage("vol"), Exits(4));
  EXPECT_TRUE(Exists(StagingOf("vol")));
  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
}

}  // namespace
}  // namespace csi_shim::test
