// A command in the wrong mount namespace harms nothing, and says so.
#include <sys/mount.h>

#include "commands/command_test.h"
#include "support/container.h"

namespace csi_shim::test {
namespace {

constexpr const char* kWrongNamespace = "wrong mount namespace";

class Namespace : public CommandTest {
 protected:
  void ShareTheSandbox() {
    ASSERT_EQ(mount(nullptr, sandbox().path().c_str(), nullptr, MS_SHARED, nullptr), 0);
  }
  ProgramResult Unshared(const std::string& propagation, const Words& words) {
    return RunToEnd(Words{"unshare", "--mount", "--propagation", propagation} + OnRoot(words));
  }
  void MountBuiltIn(const std::string& backing) {
    ASSERT_THAT(Shim({"create", backing, "--driver", "loop", "--size", "16Mi", "--parameter",
                      "backing=" + backing}),
                Exits(0));
    ASSERT_THAT(Shim({"mount", backing, Target(backing).str()}), Exits(0));
  }
};

TEST_F(Namespace, AnUnmountInACopyOfTheHostsRipsNothingAway) {
  SKIP_WITHOUT_ROOT();
  ShareTheSandbox();
  for (const std::string backing : {"loop", "directory"}) {
    MountBuiltIn(backing);
    for (const char* propagation : {"private", "slave"}) {
      for (const Words& more : {Words{}, Words{"--force"}}) {
        EXPECT_THAT(Unshared(propagation, Words{"umount", Target(backing).str()} + more),
                    ExitsSaying(3, kWrongNamespace));
      }
    }
    EXPECT_EQ(LayersAt(Target(backing)), 1);
    // Here its unmounts do reach the host.
    EXPECT_THAT(Unshared("unchanged", {"umount", Target(backing).str()}), Exits(0));
    EXPECT_EQ(LayersAt(Target(backing)), 0);
  }
}

TEST_F(Namespace, ARepairFromTheWrongOneLeavesNoMountThatPassesForAStrangers) {
  StartDriver({.stages = false});
  const Container older;
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  // As after a new attach, the volume comes back as another filesystem.
  driver().Next(kPublish, InsteadOfActing([&](const DriverCall&) { MountTmpfs(Target("a")); }));
  EXPECT_THAT(RunToEnd(older.Entering(MountWords("v", "a"))), Not(Exits(0)));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Namespace, OneThatIsOlderThanTheMountSendsNothing) {
  driver();
  const Container older;
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  ASSERT_THAT(Stage("staged"), Exits(0));
  driver().ClearJournal();
  for (const Words& words : {OnRoot({"umount", Target("a").str(), "--force"}), MountWords("v", "a"),
                             MountWords("staged", "b"), OnRoot({"unstage", "staged"})}) {
    EXPECT_THAT(RunToEnd(older.Entering(words)), ExitsSaying(3, kWrongNamespace));
  }
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_EQ(VolumeAt(Target("a")), "v");
  EXPECT_THAT(RunToEnd(older.Entering(OnRoot({"list"}))), ExitsSaying(0, "mount namespace"));
}

TEST_F(Namespace, AnOldCopyOfABrokenMountBringsNoRepairOfTheSoundOne) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  Unmount(StagingOf("v"));
  BindMount(StagingOf("v"), Target("a"));
  ASSERT_THAT(Mount("v", "b"), Exits(0));
  const Container older;
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  driver().ClearJournal();
  EXPECT_THAT(RunToEnd(older.Entering(MountWords("v", "a"))), ExitsSaying(3, kWrongNamespace));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_EQ(VolumeAt(Target("a")), "v");
}

TEST_F(Namespace, AnOldCopyOfASoundMountTakesAwayNoStrangers) {
  ASSERT_THAT(Mount("v", "covered"), Exits(0));
  ASSERT_THAT(Mount("w", "replaced"), Exits(0));
  ASSERT_THAT(Stage("staged"), Exits(0));
  const Container older;
  Unmount(Target("replaced"));
  for (const AbsolutePath& path : {Target("covered"), Target("replaced"), StagingOf("staged")})
    MountTmpfs(path);
  driver().ClearJournal();
  for (const Words& words :
       {Words{"umount", Target("covered").str()}, Words{"umount", Target("replaced").str()},
        Words{"unstage", "staged"}}) {
    EXPECT_THAT(RunToEnd(older.Entering(OnRoot(words))), ExitsSaying(3, kWrongNamespace));
  }
  EXPECT_THAT(NewChanges(), IsEmpty());
}

TEST_F(Namespace, TheHostDoesNotUndoWhatALivingContainerMounted) {
  SKIP_WITHOUT_ROOT();
  ASSERT_THAT(Shim({"create", "v", "--driver", "loop", "--parameter", "backing=directory"}),
              Exits(0));
  {
    const Container container;
    ASSERT_THAT(RunToEnd(container.Entering(OnRoot({"mount", "v", Target("a").str()}))), Exits(0));
    EXPECT_THAT(Umount("a"), ExitsSaying(3, fmt::format("nsenter --target {}", container.pid())));
  }
  EXPECT_THAT(Umount("a"), Exits(0));
}

TEST_F(Namespace, AMountThatCannotReachTheHostSaysSo) {
  SKIP_WITHOUT_ROOT();
  ShareTheSandbox();
  ASSERT_THAT(Shim({"create", "v", "--driver", "loop", "--parameter", "backing=directory"}),
              Exits(0));
  EXPECT_THAT(Unshared("slave", {"mount", "v", Target("a").str()}),
              ExitsSaying(0, "has slave propagation"));
  EXPECT_THAT(Unshared("private", {"mount", "v", Target("a").str()}),
              ExitsSaying(0, "private mount namespace"));
  EXPECT_EQ(Unshared("unchanged", {"mount", "v", Target("a").str()}).err, "");
  EXPECT_EQ(LayersAt(Target("a")), 1);

  const Background daemon(Words{"unshare", "--mount", "--propagation", "slave"} +
                          OnRoot({"serve"}));
  EXPECT_TRUE(
      Eventually([&] { return daemon.err().find("has slave propagation") != std::string::npos; }));
}

}  // namespace
}  // namespace csi_shim::test
