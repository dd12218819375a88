// Filesystems that hang or answer with errors.
#include <sched.h>
#include <sys/wait.h>

#include <list>
#include <thread>

#include "commands/command_test.h"
#include "fakes/faulty_filesystem.h"
#include "os/mount_prober.h"

namespace csi_shim::test {
namespace {

class DeadMount : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }
};

TEST_F(DeadMount, TwentyThatHangStallNothingElse) {
  std::list<FaultyFilesystem> filesystems;
  for (int i = 0; i < 20; ++i) {
    const std::string name = fmt::format("sick-{}", i);
    filesystems.emplace_back(driver().DirectoryOf(name));
    ASSERT_THAT(Mount(name, name), Exits(0));
  }
  for (const FaultyFilesystem& filesystem : filesystems) filesystem.Hang();

  EXPECT_THAT(Mount("healthy", "a"), Exits(0));
  EXPECT_THAT(VolumesInUse(), SizeIs(21));
  EXPECT_EQ(Listed("sick-3")["targets"][0]["state"], "published");
  EXPECT_THAT(Shim({"inspect", "sick-3"}), Exits(0));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Mount("other", "sick-3/inside"), ExitsSaying(3, "lies inside"));
}

TEST_F(DeadMount, MoreThatHangThanThereAreProbesHideNoOtherMount) {
  const FaultyFilesystem hanging(Target("hanging"));
  FaultyFilesystem dead(Target("dead"));
  std::vector<AbsolutePath> paths;
  for (std::size_t i = 0; i < MountProber::kMostChildren + 6; ++i) {
    BindMount(Target("hanging"), paths.emplace_back(Target(std::to_string(i))));
  }
  paths.push_back(Target("dead"));
  hanging.Hang();
  dead.Die();

  MountProber prober;
  const auto health = Must(prober.Probe(paths, {.timeout = std::chrono::seconds(1)}));
  EXPECT_TRUE(health.front().is_hung);
  const std::string children =
      ReadText(AbsolutePath() / fmt::format("proc/self/task/{}/children", gettid()));
  // Two are the servers, and one is for a batch that finds no room.
  EXPECT_LE(std::ranges::count(children, ' '), MountProber::kMostChildren + 3);

  hanging.Recover();
  EXPECT_TRUE(Eventually([&] {
    return Must(prober.Probe(paths, {.timeout = std::chrono::seconds(1)})).back().os_error ==
           ENOTCONN;
  }));
}

TEST_F(DeadMount, AProbeThatCannotForkIsAnError) {
  std::jthread([&] {
    // No process can be made in a namespace whose first process has ended.
    ASSERT_EQ(unshare(CLONE_NEWPID), 0);
    const pid_t first = fork();
    if (first == 0) _exit(0);
    ASSERT_EQ(waitpid(first, nullptr, 0), first);
    EXPECT_THAT(MountProber().Probe({sandbox().path()}, {}),
                FailsWith(ErrorCode::kRetry, "probing"));
  }).join();
}

TEST_F(DeadMount, OneThatHangsGetsNoNewUserAndCanBeGivenBack) {
  const FaultyFilesystem filesystem(driver().DirectoryOf("vol"));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  filesystem.Hang();

  EXPECT_THAT(Mount("vol", "b", {"--timeout", "3s"}), ExitsSaying(4, "does not answer"));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kUnstage, kDetach));
  EXPECT_THAT(VolumesInUse(), IsEmpty());
}

TEST_F(DeadMount, OneWhoseServerDiedCountsAsMountedAndTeardownReachesTheDriver) {
  FaultyFilesystem filesystem(driver().DirectoryOf("vol"));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  filesystem.Die();

  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
  EXPECT_NE(Listed("vol")["targets"][0]["state"], "lost");
  EXPECT_THAT(Mount("vol", "b"), ExitsSaying(3, "broken"));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kUnstage, kDetach));
  Unmount(driver().DirectoryOf("vol"));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(DeadMount, AStaleOneIsClearedAwayAndMountedAfresh) {
  const FaultyFilesystem filesystem(driver().DirectoryOf("vol"));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  NewChanges();
  filesystem.FailWith(ESTALE);
  Unmount(driver().DirectoryOf("vol"));

  EXPECT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kUnstage, kStage, kPublish));
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
  EXPECT_EQ(LayersAt(Target("a")), 1);
}

TEST_F(DeadMount, OneWithNoRecordStaysInUse) {
  FaultyFilesystem filesystem(driver().DirectoryOf("vol"));
  ASSERT_THAT(Stage("vol"), Exits(0));
  filesystem.Die();
  ASSERT_EQ(unlink(RecordOf("vol").c_str()), 0);

  EXPECT_THAT(Unstage("vol"), ExitsSaying(3, "its record is gone"));
  EXPECT_THAT(Shim({"in-use"}), Exits(3));
}

}  // namespace
}  // namespace csi_shim::test
