// --fs-group.
#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "commands/command_test.h"
#include "fakes/faulty_filesystem.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

constexpr gid_t kGroup = 4321;

struct stat LinkStatus(const AbsolutePath& path) {
  struct stat status = {};
  EXPECT_EQ(lstat(path.c_str(), &status), 0) << path.str();
  return status;
}

class FsGroup : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }

  static Words Option() { return {"--fs-group", std::to_string(kGroup)}; }

  static void MakeThousandFiles(const AbsolutePath& directory) {
    MakeDirectory(directory);
    const UniqueFd fd(open(directory.c_str(), O_PATH | O_CLOEXEC));
    for (int i = 0; i < 1000; ++i) {
      ASSERT_EQ(mknodat(fd.get(), std::to_string(i).c_str(), S_IFREG | 0600, 0), 0);
    }
  }

  static std::string FirstOutsideTheGroup(const AbsolutePath& directory) {
    return RunToEnd(
               {"find", directory.str(), "!", "-gid", std::to_string(kGroup), "-print", "-quit"})
        .out;
  }
};

TEST_F(FsGroup, ADriverThatCanApplyItIsLeftTo) {
  StartDriver({.applies_group = true});
  ASSERT_THAT(Mount("vol", "a", Option()), Exits(0));
  EXPECT_EQ(driver().Calls(kStage).at(0).mount_group, "4321");
  EXPECT_EQ(driver().Calls(kPublish).at(0).mount_group, "4321");
  EXPECT_EQ(LinkStatus(Target("a")).st_gid, 0);
}

TEST_F(FsGroup, TheWalkGivesAccessAndCrossesNoMount) {
  WriteText(driver().DirectoryOf("vol") / "directory/file", "text");
  driver().Next(kPublish, After([&](const DriverCall&) {
                  BindMount(driver().DirectoryOf("bystander"), Target("a/mounted"));
                }));
  ASSERT_THAT(Mount("vol", "a", Option()), Exits(0));

  EXPECT_EQ(driver().Calls(kPublish).at(0).mount_group, "");
  EXPECT_EQ(LinkStatus(Target("a/directory/file")).st_gid, kGroup);
  EXPECT_EQ(LinkStatus(Target("a/directory/file")).st_mode & ALLPERMS, 0664);
  EXPECT_EQ(LinkStatus(Target("a/directory")).st_mode & (S_ISGID | S_IRWXG), S_ISGID | S_IRWXG);
  EXPECT_EQ(LinkStatus(Target("a/mounted")).st_gid, 0);
  EXPECT_EQ(LinkStatus(Target("a/mounted") / kCanary).st_gid, 0);
}

TEST_F(FsGroup, AReaderChangesNoFileNowOrThroughALaterWriter) {
  ASSERT_THAT(Shim({"create", "built-in", "--driver", "loop", "--size", "32Mi"}), Exits(0));
  for (const Words& mount : {OnRoot({"mount", "built-in"}), OnDriver({"mount", "scripted"})}) {
    const auto at = [&](const char* name) { return Target(mount.back() + name); };
    ASSERT_THAT(RunToEnd(mount + Words{at("-live").str()}), Exits(0));
    const AbsolutePath file = at("-live") / "private";
    WriteText(file, "");
    ASSERT_EQ(chmod(file.c_str(), 0600), 0);

    EXPECT_THAT(RunToEnd(mount + Words{at("-reader").str(), "--read-only"} + Option()),
                ExitsSaying(0, "gives no files"));
    EXPECT_THAT(RunToEnd(mount + Words{at("-writer").str()}), Exits(0));
    EXPECT_EQ(LinkStatus(file).st_gid, 0);
    EXPECT_EQ(LinkStatus(file).st_mode & ALLPERMS, 0600);
  }
}

TEST_F(FsGroup, NorDoesAReaderThatComesFirst) {
  ASSERT_THAT(Shim({"create", "vol", "--driver", "loop", "--size", "32Mi"}), Exits(0));
  ASSERT_THAT(Shim(Words{"mount", "vol", Target("a").str(), "--read-only"} + Option()), Exits(0));
  EXPECT_EQ(LinkStatus(Target("a")).st_gid, 0);
}

TEST_F(FsGroup, EntriesThatRefuseAreNamedAndPassedOver) {
  const AbsolutePath volume = driver().DirectoryOf("vol");
  for (const char* name : {".snapshot", "a/frozen", "z/last"}) MakeDirectory(volume / name);
  for (const char* name : {".snapshot", "a/frozen"}) Must(SystemDisk().Seal({volume / name}));
  EXPECT_THAT(
      Mount("vol", "a", Option()).err,
      testing::ContainsRegex("/a/(.snapshot|a/frozen) and 1 more: .peration not permitted"));
  EXPECT_EQ(Listed("vol")["targets"][0]["state"], "published");
  for (const char* name : {"a", "z/last", "."})
    EXPECT_EQ(LinkStatus(volume / name).st_gid, kGroup) << name;

  // As on a share that squashes root.
  const AbsolutePath whole = driver().DirectoryOf("whole");
  ASSERT_EQ(unlink((whole / kCanary).c_str()), 0);
  Must(SystemDisk().Seal({whole}));
  EXPECT_THAT(Mount("whole", "b", Option()), ExitsSaying(0, Target("b").str() + ": "));
}

TEST_F(FsGroup, AWalkKilledHalfWayIsFinishedAndThenSkipped) {
  const AbsolutePath volume = driver().DirectoryOf("vol");
  const AbsolutePath outside = driver().DirectoryOf("outside");
  std::filesystem::create_symlink(outside.str(), (volume / "to-directory").str());
  std::filesystem::create_symlink((outside / kCanary).str(), (volume / "to-file").str());
  for (int i = 0; i < 200; ++i) {
    if (i == 100) MakeDirectory(volume / "middle");
    MakeThousandFiles(volume / std::to_string(i));
  }
  // The walk sticks in the middle, however slow the test is to kill it.
  FaultyFilesystem obstacle(sandbox() / "obstacle");
  driver().Next(kPublish, After([&](const DriverCall&) {
                  BindMount(sandbox() / "obstacle", Target("a/middle"));
                  obstacle.Hang();
                }));
  Background first(MountWords("vol", "a", Option()));
  ASSERT_TRUE(Eventually([&] {
    return LinkStatus(volume / "99").st_gid == kGroup ||
           LinkStatus(volume / "100").st_gid == kGroup;
  }));
  EXPECT_TRUE(Eventually([&] { return first.err().find(" done)") != std::string::npos; }));
  first.Stop(SIGKILL);
  obstacle.Die();
  Unmount(Target("a/middle"));
  EXPECT_EQ(LinkStatus(volume).st_gid, 0);

  EXPECT_THAT(Mount("vol", "a", Option()), Exits(0));
  EXPECT_EQ(FirstOutsideTheGroup(volume), "");
  EXPECT_EQ(LinkStatus(outside).st_gid, 0);
  EXPECT_EQ(LinkStatus(outside / kCanary).st_gid, 0);

  ASSERT_EQ(chown((volume / "7/7").c_str(), 0, 0), 0);
  EXPECT_THAT(Mount("vol", "b", Option()), Exits(0));
  EXPECT_EQ(LinkStatus(volume / "7/7").st_gid, 0);
}

TEST_F(FsGroup, ItCanBeNamed) {
  StartDriver({.applies_group = true});
  EXPECT_THAT(Mount("vol", "a", {"--fs-group", "no-such-group"}), ExitsSaying(2, "no-such-group"));
  EXPECT_THAT(Mount("vol", "a", {"--fs-group", "root"}), Exits(0));
  EXPECT_EQ(driver().Calls(kStage).at(0).mount_group, "0");
}

}  // namespace
}  // namespace csi_shim::test
