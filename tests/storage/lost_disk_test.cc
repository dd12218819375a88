// A raw volume whose disk is taken away, while its device file follows the number to another disk.
#include "fakes/storage_test.h"

namespace csi_shim::test {
namespace {

// The raw volume "lost", and the volume "next" of the storage.
class LostDisk : public StorageTest {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    sandbox().AwaitTurnAtLoopNumbers();
    StorageTest::SetUp();
    disks().Create("lost", StorageNamed("raw"));
    disks().Create("next", storage());
  }

  ProgramResult MountLost() {
    const Words words = MountWords("lost", "lost");
    return RunToEnd(storage().is_raw ? words : words + Words{"--block"});
  }

  void TakeItsDisk() {
    device_ = disks().DeviceOf("lost");
    disks().DetachDevice("lost");
  }
  void PassItsNumberOn(const std::string& volume = "next") { disks().AttachAs(volume, device_); }

  // After a publish that was never confirmed.
  void LoseIt() {
    disks().scripted().Next(Rpc::kPublish, [&](const Turn& turn) {
      disks().Acting()(turn);
      return Reply{Code::kUnavailable};
    });
    ASSERT_THAT(MountLost(), Exits(4));
    TakeItsDisk();
  }

  // Between the driver's bind and its OK.
  void SwapInNextPublish(const std::string& volume) {
    disks().scripted().Next(Rpc::kPublish, [this, volume](const Turn& turn) {
      Reply reply = disks().Acting()(turn);
      if (reply.code != Code::kOk) return reply;
      TakeItsDisk();
      PassItsNumberOn(volume);
      return reply;
    });
  }

 private:
  std::string device_;
};

TEST_P(LostDisk, TheVolumeThatGetsItsNumberDoesNotHoldIt) {
  ASSERT_NO_FATAL_FAILURE(LoseIt());
  PassItsNumberOn();
  ASSERT_THAT(Mount("next", "next"), Exits(0));
  EXPECT_THAT(Umount("lost"), Exits(0));
  EXPECT_EQ(LabelAt(Target("next")), "next");
  EXPECT_EQ(CutsOf("next"), 0);
}

INSTANTIATE_TEST_SUITE_P(On, LostDisk,
                         CasesOf({"ext4", "btrfs_subvolume", "btrfs_two_disks", "partition"}),
                         NameOfCase);

using LostStagedDisk = LostDisk;

TEST_P(LostStagedDisk, AStrangerThatGetsItsNumberAfterTheUnpublishDoesNotHoldIt) {
  ASSERT_NO_FATAL_FAILURE(LoseIt());
  disks().scripted().Always(Rpc::kUnstage, [](const Turn&) { return Reply{Code::kUnavailable}; });
  ASSERT_THAT(Umount("lost"), Not(Exits(0)));
  disks().scripted().Always(Rpc::kUnstage, disks().Acting());
  PassItsNumberOn();
  disks().Inspect("next", elsewhere(), [&] { EXPECT_THAT(Umount("lost"), Exits(0)); });
}

INSTANTIATE_TEST_SUITE_P(On, LostStagedDisk,
                         testing::Values(StorageCase{StorageNamed("ext4"), true},
                                         StorageCase{StorageNamed("btrfs"), true}),
                         NameOfCase);

using SwappedDisk = LostDisk;

TEST_P(SwappedDisk, AnotherVolumesDiskIsNotTakenForIt) {
  SwapInNextPublish("next");
  ASSERT_THAT(MountLost(), Exits(0));
  ASSERT_THAT(Mount("next", "next"), Exits(0));
  EXPECT_EQ(LabelAt(Target("lost")), "lost");
  EXPECT_THAT(Umount("lost"), Exits(0));
  EXPECT_EQ(LabelAt(Target("next")), "next");
}

TEST_P(SwappedDisk, ASecondSwapUndoesTheMount) {
  disks().Create("third", storage());
  SwapInNextPublish("next");
  SwapInNextPublish("third");
  EXPECT_THAT(MountLost(), ExitsSaying(1, "passed to another disk"));
  EXPECT_FALSE(Exists(Target("lost")));
  EXPECT_THAT(VolumesInUse(), ElementsAre("a"));
}

TEST_P(SwappedDisk, ADriverMayTakeANumberThatWasFreedDuringItsPublish) {
  ASSERT_THAT(Mount("next", "next"), Exits(0));
  disks().scripted().Next(Rpc::kPublish, [&](const Turn& turn) {
    const std::string freed = disks().DeviceOf("next");
    EXPECT_THAT(Umount("next"), Exits(0));
    disks().DetachDevice("lost");
    disks().AttachAs("lost", freed);
    return disks().Acting()(turn);
  });
  ASSERT_THAT(MountLost(), Exits(0));
  EXPECT_EQ(LabelAt(Target("lost")), "lost");
  EXPECT_THAT(Umount("lost"), Exits(0));
}

INSTANTIATE_TEST_SUITE_P(On, SwappedDisk, CasesOf({"ext4", "device_mapper", "raw"}), NameOfCase);

}  // namespace
}  // namespace csi_shim::test
