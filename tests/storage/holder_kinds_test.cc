// Holders, and things that only look like one, that take more than a row of the matrix to set up.
#include <fcntl.h>
#include <sys/mount.h>

#include <csignal>
#include <list>

#include "base/text.h"
#include "fakes/findings.h"
#include "fakes/storage_test.h"
#include "support/container.h"

namespace csi_shim::test {
namespace {

constexpr const char* kBind = R"(mount --bind "$1" "$2")";

std::string ThisProcess() { return fmt::format("process {} ", getpid()); }

using AnyKind = StorageTest;

TEST_P(AnyKind, ItIsReleasedBesideContainersAndAnAgentThatSeesEverything) {
  ASSERT_EQ(mount(nullptr, sandbox().path().c_str(), nullptr, MS_SHARED | MS_REC, nullptr), 0);
  Add("busy");
  MakeDirectory(sandbox() / "host");
  std::list<Container> containers;
  for (const char* propagation : {"slave", "private"}) {
    containers.emplace_back(R"(mount --rbind / "$1")", Words{(sandbox() / "host").str()},
                            propagation);
    containers.emplace_back(kBind, Words{Target("busy").str(), elsewhere().str()}, propagation);
  }
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(VolumesInUse(), ElementsAre("busy"));
}

TEST_P(AnyKind, ANamespaceWithNoProcessHoldsIt) {
  const AbsolutePath pin = sandbox() / "namespace";
  WriteText(pin, "");
  // A namespace can be pinned only from one with a lower id, and ids are handed out by CPU.
  ASSERT_TRUE(Eventually([&] {
    return RunToEnd({"unshare", "--mount=" + pin.str(), "mount", "--bind", Target("a").str(),
                     elsewhere().str()})
               .exit_code == 0;
  }));
  EXPECT_THAT(Umount("a"), ExitsSaying(4, pin.str()));
  EXPECT_EQ(CutsOf("a"), 0);
  Unmount(pin);
  EXPECT_TRUE(Eventually([&] { return Umount("a").exit_code == 0; }));
}

INSTANTIATE_TEST_SUITE_P(On, AnyKind,
                         CasesOf({"ext4", "btrfs_subvolume", "nfs", "fuse", "tmpfs", "directory",
                                  "raw", "raw_own_file"}),
                         NameOfCase);

using Unseen = StorageTest;

TEST_P(Unseen, AContainerHoldsWhatAKilledMountNeverSaw) {
  disks().Create("b", storage());
  const Barrier barrier;
  disks().scripted().Next(Rpc::kPublish, [&](const Turn& turn) {
    Reply reply = disks().Acting()(turn);
    barrier.Pass(turn);
    return reply;
  });
  Background mounting(MountWords("b", "b"));
  barrier.AwaitArrivals();
  mounting.Stop(SIGKILL);
  barrier.Open();
  std::optional<Container> container;
  container.emplace(kBind, Words{Target("b").str(), elsewhere().str()});
  Unmount(Target("b"));

  EXPECT_THAT(Umount("b"), AllOf(Not(Exits(0)), testing::Field(&ProgramResult::err,
                                                               HasSubstr(container->Name()))));
  EXPECT_EQ(CutsOf("b"), 0);
}

// A tmpfs that was never seen looks like any other in a container.
INSTANTIATE_TEST_SUITE_P(On, Unseen,
                         CasesOf({"ext4", "btrfs_subvolume", "nfs", "fuse", "directory", "raw",
                                  "raw_own_file"}),
                         NameOfCase);

using OneShare = StorageTest;

TEST_P(OneShare, AnotherDirectoryOfItIsNoHolder) {
  disks().Create("other", storage());
  disks().Inspect("other", elsewhere(), [&] {
    const UniqueFd file(open(LabelFile(elsewhere()).c_str(), O_RDONLY | O_CLOEXEC));
    const Container container;
    EXPECT_THAT(FindingsOf(Shim({"doctor", "--json"})), IsEmpty());
    EXPECT_THAT(Umount("a"), Exits(0));
  });
}

TEST_P(OneShare, ADirectoryInsideTheVolumeHoldsIt) {
  MakeDirectory(Target("a") / "part");
  const Container container(kBind, {(Target("a") / "part").str(), elsewhere().str()});
  EXPECT_THAT(Umount("a"), ExitsSaying(4, container.Name()));
  EXPECT_EQ(CutsOf("a"), 0);
}

INSTANTIATE_TEST_SUITE_P(On, OneShare, CasesOf({"nfs", "directory"}), NameOfCase);

using RawDisk = StorageTest;

TEST_P(RawDisk, AnOpenPartitionHoldsIt) {
  const std::string disk = disks().DeviceOf("a");
  MustRun({"addpart", disk, "1", "2048", "8192"});
  UniqueFd partition(open((disk + "p1").c_str(), O_RDONLY | O_CLOEXEC));
  ASSERT_TRUE(partition);
  EXPECT_THAT(Umount("a"), ExitsSaying(4, ThisProcess()));
  EXPECT_TRUE(disks().scripted().IsAttached("a"));
  partition.Reset();
  EXPECT_THAT(Umount("a"), Exits(0));
}

TEST_P(RawDisk, AMountedPartitionHoldsIt) {
  const std::string disk = disks().DeviceOf("a");
  MustRun({"addpart", disk, "1", "2048", "8192"});
  MustRun({"mkfs.ext4", "-q", disk + "p1"});
  MustRun({"mount", "--mkdir", disk + "p1", (sandbox() / "inner").str()});
  EXPECT_THAT(Umount("a"), ExitsSaying(3, (sandbox() / "inner").str()));
  EXPECT_EQ(CutsOf("a"), 0);
}

INSTANTIATE_TEST_SUITE_P(On, RawDisk, CasesOf({"raw", "raw_own_file"}), NameOfCase);

using Btrfs = StorageTest;

TEST_P(Btrfs, ItStaysTheSameVolumeWhenItsDiskIsReplaced) {
  const AbsolutePath image = sandbox() / "new-disk";
  MustRun({"truncate", "--size", "160M", image.str()});
  const std::string disk(Trim(RunToEnd({"losetup", "--find", "--show", image.str()}).out));
  MustRun({"btrfs", "replace", "start", "-B", "1", disk, Target("a").str()});
  EXPECT_THAT(Mount("a", "a"), Exits(0));
  std::optional<Container> container;
  container.emplace(kBind, Words{Target("a").str(), elsewhere().str()});
  EXPECT_THAT(Umount("a"), ExitsSaying(4, container->Name()));
  container.reset();
  EXPECT_TRUE(Eventually([&] { return Umount("a").exit_code == 0; }));
}

TEST_P(Btrfs, AProcessInASubvolumeIsNamedAfterALazyUnmount) {
  MustRun({"btrfs", "subvolume", "create", (Target("a") / "inner").str()});
  const UniqueFd inside(open((Target("a") / "inner").c_str(), O_RDONLY | O_CLOEXEC));
  Unmount(Target("a"));
  EXPECT_THAT(Umount("a"), ExitsSaying(4, ThisProcess()));
  EXPECT_TRUE(disks().scripted().IsAttached("a"));
}

INSTANTIATE_TEST_SUITE_P(On, Btrfs, CasesOf({"btrfs", "btrfs_subvolume", "btrfs_two_disks"}),
                         NameOfCase);

using WholeDisk = StorageTest;

TEST_P(WholeDisk, AFilesystemThatWasLeftFrozenIsNamed) {
  MustRun({"fsfreeze", "--freeze", Target("a").str()});
  EXPECT_THAT(Umount("a"), ExitsSaying(4, "frozen"));
  EXPECT_TRUE(disks().scripted().IsAttached("a"));
  ASSERT_EQ(
      disks()
          .RunScript("a", storage().mount + "; fsfreeze --unfreeze $1; umount $1", elsewhere())
          .message,
      "");
  EXPECT_THAT(Umount("a"), Exits(0));
}

TEST_P(WholeDisk, WhoeverHasItOpenExclusivelyIsNamedWhenItsMountFails) {
  disks().Create("b", storage());
  ASSERT_THAT(Shim({"attach", "b", "--endpoint", disks().scripted().endpoint()}), Exits(0));
  const UniqueFd claim(open(disks().DeviceOf("b").c_str(), O_RDONLY | O_EXCL | O_CLOEXEC));
  EXPECT_THAT(Mount("b", "b").err, HasSubstr(ThisProcess()));
}

INSTANTIATE_TEST_SUITE_P(On, WholeDisk, CasesOf({"ext4", "xfs"}), NameOfCase);

}  // namespace
}  // namespace csi_shim::test
