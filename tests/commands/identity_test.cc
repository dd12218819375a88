// What is mounted at a volume's path: the volume, a stranger's mount, or the host's own disk.
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "commands/command_test.h"
#include "fakes/disk_driver.h"
#include "fakes/faulty_filesystem.h"

namespace csi_shim::test {
namespace {

constexpr const char* kLeftAlone = "is not the one that the driver made";

class Identity : public CommandTest {
 protected:
  // No command takes the mount at `path` for the volume, or has it taken away.
  void ExpectAStrangerAt(const AbsolutePath& path) {
    const std::size_t layers = LayersAt(path);
    driver().ClearJournal();
    EXPECT_THAT(Listed("v")["problem"].get<std::string>(), HasSubstr("a stranger's"));
    EXPECT_NE(Listed("v")["targets"][0]["state"], "published");
    EXPECT_THAT(Shim({"doctor"}), ExitsSaying(1, "mount-foreign"));
    EXPECT_THAT(Mount("v", "a"), ExitsSaying(3, kLeftAlone));
    EXPECT_THAT(Umount("a", {"--force"}), ExitsSaying(3, kLeftAlone));
    const ProgramResult refusal = Umount("a");
    EXPECT_THAT(refusal, ExitsSaying(3, kLeftAlone));
    EXPECT_THAT(NewChanges(), IsEmpty());
    EXPECT_EQ(LayersAt(path), layers);
    EXPECT_THAT(VolumesInUse(), ElementsAre("v"));

    EXPECT_THAT(RunAdvice(refusal), Exits(0));
    EXPECT_THAT(Umount("a"), Exits(0));
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
};

TEST_F(Identity, ATmpfsInPlaceOfATargetIsAStrangers) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  MountTmpfs(Target("a"));
  ExpectAStrangerAt(Target("a"));
}

TEST_F(Identity, SoIsOneAfterAReboot) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  sandbox().Reboot();
  MountTmpfs(Target("a"));
  ExpectAStrangerAt(Target("a"));
}

TEST_F(Identity, SoIsOneThatCoversATarget) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  MountTmpfs(Target("a"));
  ExpectAStrangerAt(Target("a"));
}

TEST_F(Identity, SoIsAnotherVolumeOfTheSameFilesystem) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  BindMount(driver().DirectoryOf("other"), Target("a"));
  ExpectAStrangerAt(Target("a"));
}

TEST_F(Identity, AStrangersMountOnTheStagingPathIsNeitherPublishedNorUnstaged) {
  ASSERT_THAT(Stage("v"), Exits(0));
  MountTmpfs(StagingOf("v"));
  driver().ClearJournal();
  EXPECT_THAT(Mount("v", "a"), ExitsSaying(3, kLeftAlone));
  EXPECT_THAT(Unstage("v"), ExitsSaying(3, kLeftAlone));
  EXPECT_THAT(NewChanges(), IsEmpty());
  Unmount(StagingOf("v"));
  EXPECT_THAT(Unstage("v"), Exits(0));
}

TEST_F(Identity, AStrangersMountUnderTheVolumeOutlivesIt) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  MountTmpfs(Target("a"));
  WriteText(Target("a/theirs"), "kept");
  BindMount(StagingOf("v"), Target("a"));
  EXPECT_THAT(Umount("a"), Exits(4));
  EXPECT_THAT(Umount("a"), ExitsSaying(3, kLeftAlone));
  EXPECT_EQ(ReadText(Target("a/theirs")), "kept");
}

TEST_F(Identity, APublishThatBindsTheBareStagingDirectoryIsUndone) {
  driver().Next(kStage, SucceedWithoutActing());
  EXPECT_THAT(Mount("v", "a"), ExitsSaying(1, "the bare staging directory"));
  EXPECT_THAT(Leftovers(), IsEmpty());

  ASSERT_THAT(Mount("v", "a"), Exits(0));
  driver().Next(kPublish, Before([&](const DriverCall&) { Unmount(StagingOf("v")); }));
  EXPECT_THAT(Mount("v", "b"), ExitsSaying(1, "the bare staging directory"));
  EXPECT_EQ(LayersAt(Target("b")), 0);
}

TEST_F(Identity, APublishOfAnotherVolumesStageIsUndone) {
  ASSERT_THAT(Stage("other"), Exits(0));
  driver().Next(kPublish, InsteadOfActing([&](const DriverCall&) {
                  BindMount(StagingOf("other"), Target("a"));
                }));
  EXPECT_THAT(Mount("v", "a"), ExitsSaying(1, "staged for another volume"));
  EXPECT_EQ(LayersAt(Target("a")), 0);
}

TEST_F(Identity, ADriverMayPublishPartOfItsStageOrFillTheStagingDirectory) {
  driver().Next(kPublish, InsteadOfActing([&](const DriverCall&) {
                  MakeDirectory(StagingOf("part") / "data");
                  BindMount(StagingOf("part") / "data", Target("a"));
                }));
  EXPECT_THAT(Mount("part", "a"), Exits(0));
  driver().Next(kStage, InsteadOfActing([&](const DriverCall&) {
                  WriteText(StagingOf("files") / "image", "unpacked");
                }));
  EXPECT_THAT(Mount("files", "b"), Exits(0));
  for (const char* volume : {"part", "files"})
    EXPECT_EQ(Listed(volume)["targets"][0]["state"], "published");
}

TEST_F(Identity, ADriverMayHealItsFuseMountByMountingItAnew) {
  SKIP_WITHOUT_ROOT();
  std::optional<FaultyFilesystem> filesystem(driver().DirectoryOf("v"));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  filesystem->Die();
  for (const AbsolutePath& path : {Target("a"), StagingOf("v"), driver().DirectoryOf("v")})
    Unmount(path);
  const Sandbox takes_the_old_number;
  filesystem.emplace(StagingOf("v"));
  BindMount(StagingOf("v"), Target("a"));

  driver().ClearJournal();
  EXPECT_EQ(Listed("v")["targets"][0]["state"], "published");
  EXPECT_THAT(Mount("v", "a"), Exits(0));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(Umount("a"), Exits(0));
}

// Whether its first publish was confirmed.
class RawIdentity : public CommandTest, public testing::WithParamInterface<bool> {};

TEST_F(Identity, ARawPublishWhoseDiskIsGoneAtOnceIsUndone) {
  SKIP_WITHOUT_ROOT();
  DiskDriver disks(sandbox(), "disks.example", /*stages=*/true);
  disks.Create("v", StorageNamed("raw"));
  // The device file of a number that no machine has, since another test could take a free one.
  const AbsolutePath file = sandbox() / "device";
  ASSERT_EQ(mknod(file.c_str(), S_IFBLK | 0600, makedev(7, 999'999)), 0);
  disks.scripted().Next(kPublish,
                        InsteadOfActing([&](const DriverCall&) { BindMount(file, Target("a")); }));
  const Words mount = {"mount",   "v",          Target("a").str(),
                       "--block", "--endpoint", disks.scripted().endpoint()};
  EXPECT_THAT(Shim(mount), ExitsSaying(1, "a device with no disk"));
  EXPECT_EQ(LayersAt(Target("a")), 0U);
  ASSERT_THAT(Shim(mount), Exits(0));
  EXPECT_EQ(LabelAt(Target("a")), "v");
  EXPECT_THAT(Umount("a"), Exits(0));
}

TEST_P(RawIdentity, ATargetWhoseDeviceWasGivenToAnotherIsPublishedAnew) {
  SKIP_WITHOUT_ROOT();
  DiskDriver disks(sandbox(), "disks.example", /*stages=*/true);
  const auto mount = [&](const std::string& volume, const Words& more) {
    return Shim(
        Words{"mount", volume, Target(volume).str(), "--endpoint", disks.scripted().endpoint()} +
        more);
  };
  disks.Create("first", StorageNamed("raw"));
  disks.Create("second", StorageNamed("ext4"));
  disks.scripted().Next(kPublish, [&](const Turn& turn) {
    disks.Acting()(turn);
    return Reply{GetParam() ? Code::kOk : Code::kUnavailable};
  });
  ASSERT_THAT(mount("first", {"--block"}), Exits(GetParam() ? 0 : 4));
  const std::string device = disks.DeviceOf("first");
  disks.DetachDevice("first");
  disks.AttachAs("second", device);
  ASSERT_THAT(mount("second", {}), Exits(0));
  if (GetParam()) {
    EXPECT_THAT(Shim({"list"}), ExitsSaying(0, "its disk is gone"));
  } else {
    ASSERT_THAT(Shim({"attach", "first"}), Exits(0));
  }

  ASSERT_THAT(mount("first", {}), Exits(0));
  for (const char* volume : {"first", "second"}) {
    EXPECT_EQ(LabelAt(Target(volume)), volume);
    EXPECT_THAT(Umount(volume), Exits(0));
  }
}

INSTANTIATE_TEST_SUITE_P(Confirmed, RawIdentity, testing::Bool());

}  // namespace
}  // namespace csi_shim::test
