// A write to a sealed target reaches its volume or fails.
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "base/encoding.h"
#include "commands/command_test.h"
#include "fakes/scratch_disk.h"
#include "support/container.h"

namespace csi_shim::test {
namespace {

class Seal : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }

  static bool TakesWrites(const AbsolutePath& directory) {
    return RunToEnd(
               {"sh", "-c", R"(mkdir -p "$0" && touch "$0/new" && rm "$0/new")", directory.str()})
               .exit_code == 0;
  }

  // As Kubernetes' mount-utils does, it fails when it cannot remove the mount point.
  static Script InsistingOnRemoval(const AbsolutePath& path) {
    return After([=](const DriverCall&) { std::filesystem::remove(path.str()); });
  }
};

TEST_F(Seal, HoldsWhileTheMountIsLostAndAfterAReboot) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  EXPECT_TRUE(TakesWrites(Target("a")));
  Unmount(Target("a"));
  EXPECT_FALSE(TakesWrites(Target("a")));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  sandbox().Reboot();
  EXPECT_FALSE(TakesWrites(Target("a")));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  EXPECT_EQ(VolumeAt(Target("a")), "v");

  driver().Always(kUnpublish, InsistingOnRemoval(Target("a")));
  driver().Always(kUnstage, InsistingOnRemoval(StagingOf("v")));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_FALSE(Exists(Target("a")));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Seal, CanBeDeclinedAndAddedToALiveTarget) {
  for (const char* name : {"a", "b"}) ASSERT_THAT(Mount("v", name, {"--no-seal"}), Exits(0));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  driver().ClearJournal();
  ASSERT_THAT(Mount("v", "b", {"--seal"}), Exits(0));
  EXPECT_THAT(NewChanges(), IsEmpty());
  for (const char* name : {"a", "b"}) Unmount(Target(name));
  EXPECT_TRUE(TakesWrites(Target("a")));
  EXPECT_FALSE(TakesWrites(Target("b")));
  ASSERT_THAT(RunToEnd({"chattr", "-i", Target("b").str()}), Exits(0));
  EXPECT_TRUE(TakesWrites(Target("b")));
}

TEST_F(Seal, CoversTheStagingDirectoryThatARepairMayBind) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  driver().Next(kPublish, [&](const Turn& turn) {
    Unmount(StagingOf("v"));
    Reply reply = turn.act();
    EXPECT_FALSE(TakesWrites(Target("a")));
    return reply;
  });
  EXPECT_THAT(Mount("v", "a").err, HasSubstr("the bare staging directory"));
  EXPECT_FALSE(TakesWrites(Target("a")));
  driver().Next(kStage,
                Before([&](const DriverCall&) { EXPECT_TRUE(TakesWrites(StagingOf("v"))); }));
  EXPECT_THAT(Mount("v", "a"), Exits(0));
}

TEST_F(Seal, StaysOnTheStagingDirectoryWhileATargetShowsThat) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  driver().Next(kPublish, Before([&](const DriverCall&) { Unmount(StagingOf("v")); }));
  driver().Next(kUnpublish, Fail(Code::kUnavailable));
  ASSERT_THAT(Mount("v", "a"), Exits(4));
  ASSERT_THAT(Mount("v", "b"), Exits(0));
  EXPECT_FALSE(TakesWrites(Target("a")));
}

TEST_F(Seal, GivesWayInARepairOnlyToADriverThatFailsOverIt) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  const auto unpublishes_in_a_repair = [&](const Script& unpublish) {
    Unmount(Target("a"));
    driver().Next(kPublish, Before([&](const DriverCall&) { Unmount(StagingOf("v")); }));
    driver().Always(kUnpublish, unpublish);
    driver().ClearJournal();
    EXPECT_NE(Mount("v", "a").exit_code, 0);
    EXPECT_FALSE(TakesWrites(Target("a")));
    const std::size_t count = driver().Count(kUnpublish);
    EXPECT_THAT(Mount("v", "a"), Exits(0));
    return count;
  };
  EXPECT_EQ(unpublishes_in_a_repair(ActThenFail(Code::kUnavailable)), 1);
  EXPECT_EQ(unpublishes_in_a_repair(InsistingOnRemoval(Target("a"))), 2);
}

TEST_F(Seal, GivesWayToADriverThatChangesTheMountPoint) {
  driver().Always(kPublish, Before([&](const DriverCall&) {
                    MakeDirectory(Target("a"));
                    std::filesystem::permissions(Target("a").str(), std::filesystem::perms::all);
                  }));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  // Its failure looks like that of storage that is down, and a workload may be writing.
  EXPECT_THAT(Mount("v", "a"), ExitsSaying(4, "unmount it and mount it again"));
  EXPECT_FALSE(TakesWrites(Target("a")));
  ASSERT_THAT(Umount("a"), Exits(0));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  sandbox().Reboot();
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  EXPECT_FALSE(TakesWrites(Target("a")));
}

TEST_F(Seal, IsInPlaceBeforeTheFirstCallAndOutlastsAPowerCut) {
  const ScratchDisk disk(sandbox(), sandbox() / "mnt", "ext4", 16);
  driver().Next(kAttach,
                Before([&](const DriverCall&) { EXPECT_FALSE(TakesWrites(Target("new/a"))); }));
  driver().Next(kPublish,
                Before([&](const DriverCall&) { EXPECT_FALSE(Exists(Target("new/a"))); }));
  ASSERT_THAT(Mount("v", "new/a"), Exits(0));
  disk.CutPower();
  sandbox().Reboot();
  disk.Mount();
  EXPECT_FALSE(TakesWrites(Target("new/a")));
}

TEST_F(Seal, GivesWayToEveryDriverThatWorksWithoutOne) {
  const auto unless = [](const std::function<bool(const std::string&)>& is_fit,
                         const Reply& otherwise) {
    return [=](const Turn& turn) { return is_fit(turn.call.target_path) ? turn.act() : otherwise; };
  };
  const Reply opaque = {Code::kInternal, "no"};
  const std::map<std::string, Script> habits = {
      {"makes", unless([](const auto& path) { return mkdir(path.c_str(), 0755) == 0; }, opaque)},
      {"trusts", unless([](const auto& path) { return access(path.c_str(), F_OK) != 0; }, {})},
      {"leaves", unless(
                     [](const auto& path) {
                       mkdir(path.c_str(), 0755);
                       return !!std::ofstream(path + "/state");
                     },
                     opaque)}};
  for (const auto& [name, habit] : habits) {
    driver().Always(kPublish, habit, name);
    EXPECT_THAT(Mount(name, name), Exits(0)) << name;
    EXPECT_EQ(VolumeAt(Target(name)), name);
  }
  sandbox().Reboot();
  for (const auto& habit : habits) EXPECT_FALSE(TakesWrites(Target(habit.first))) << habit.first;
  for (const auto& [name, habit] : habits) EXPECT_THAT(Mount(name, name), Exits(0)) << name;
}

TEST_F(Seal, StaysOnThroughAFailedRepairOfADriverThatNeverMindedIt) {
  MakeDirectory(Target("a"));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  Unmount(Target("a"));
  driver().Always(kPublish,
                  Before([&](const DriverCall&) { EXPECT_FALSE(TakesWrites(Target("a"))); },
                         Fail(Code::kInternal)));
  EXPECT_THAT(Mount("v", "a"), Exits(4));
}

TEST_F(Seal, GoesWithAMountThatFails) {
  MakeDirectory(Target("mine"));
  driver().Always(kStage, Fail(Code::kNotFound));
  for (const char* name : {"mine", "new"}) EXPECT_THAT(Mount("v", name), Exits(1));
  EXPECT_FALSE(Exists(Target("new")));
  EXPECT_TRUE(Exists(Target("mine")) && TakesWrites(Target("mine")));
}

TEST_F(Seal, StaysWhenAnUnmountFailsAndGoesWithForceEvenIfTheRecordIsDamaged) {
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  driver().Always(kUnpublish, ActThenFail(Code::kUnavailable));
  EXPECT_THAT(Umount("a"), Exits(4));
  EXPECT_FALSE(TakesWrites(Target("a")));
  WriteText(OwnFile("v", Sha256Hex(Target("a").str())), "{");
  EXPECT_THAT(Umount("a", {"--force"}), Exits(0));
  EXPECT_TRUE(TakesWrites(Target("a")));
}

TEST_F(Seal, KeepsALostRawTargetFromBecomingAFile) {
  ASSERT_THAT(Shim({"create", "v", "--driver", "loop", "--size", "16Mi", "--block"}), Exits(0));
  ASSERT_THAT(Shim({"mount", "v", Target("a").str()}), Exits(0));
  WriteText(Target("a"), "to the disk");
  Unmount(Target("a"));
  EXPECT_ANY_THROW(WriteText(Target("a"), "to the host"));
  EXPECT_THAT(Shim({"mount", "v", Target("a").str()}), Exits(0));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_FALSE(Exists(Target("a")));
}

TEST_F(Seal, StaysOnARawTargetThatSomeoneBoundWhileItWasLost) {
  const AbsolutePath box = sandbox() / "box";
  WriteText(box, "");
  ASSERT_THAT(Shim({"create", "v", "--driver", "loop", "--size", "16Mi", "--block"}), Exits(0));
  const Words mount = {"mount", "v", Target("a").str()};
  ASSERT_THAT(Shim(mount), Exits(0));
  Unmount(Target("a"));
  {
    const Container guest(R"(mount --bind "$1" "$2")", {Target("a").str(), box.str()});
    ASSERT_THAT(Shim(mount), Exits(0));
    EXPECT_THAT(Umount("a"), ExitsSaying(3, guest.Name()));
    EXPECT_THAT(Shim({"umount", Target("a").str(), "--force"}), ExitsSaying(3, guest.Name()));
    EXPECT_ANY_THROW(WriteText(guest.Inside(box), "to nowhere"));
  }
  BindMount(Target("a"), box);
  EXPECT_THAT(Umount("a"), ExitsSaying(3, box.str()));
  EXPECT_ANY_THROW(WriteText(box, "to nowhere"));
  Unmount(box);
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_FALSE(Exists(Target("a")));
}

TEST_F(Seal, IsByModeWhereThereIsNoFlag) {
  MakeDirectory(Target("ram"));
  ASSERT_THAT(RunToEnd({"mount", "-t", "ramfs", "none", Target("ram").str()}), Exits(0));
  MustRun({"install", "--directory", "--mode=777", Target("ram/a").str()});
  EXPECT_EQ(Mount("v", "ram/a").err, "");
  Unmount(Target("ram/a"));
  EXPECT_THAT(RunToEnd({"setpriv", "--reuid=1", "touch", Target("ram/a/new").str()}), Exits(1));
  EXPECT_THAT(Umount("ram/a"), Exits(0));
}

TEST_F(Seal, IsLeftOffOnlyWhereAnotherNeedsTheDirectory) {
  const AbsolutePath of_a_pod = layout().Pods() / "uid/volumes/kubernetes.io~csi/pv/mount";
  EXPECT_THAT(ShimOnDriver({"mount", "v", of_a_pod.str(), "--seal"}).err, HasSubstr("kubelet"));
  ASSERT_THAT(Mount("v", "mounted", {"--no-verify"}), Exits(0));
  driver().Next(kPublish,
                InsteadOfActing([&](const DriverCall&) { MakeDirectory(Target("plain")); }));
  ASSERT_THAT(Mount("v", "plain", {"--no-verify"}), Exits(0));
  sandbox().Reboot();
  EXPECT_FALSE(TakesWrites(Target("mounted")));
  EXPECT_TRUE(TakesWrites(Target("plain")) && TakesWrites(of_a_pod));
}

}  // namespace
}  // namespace csi_shim::test
