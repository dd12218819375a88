// Checking that what is recorded as attached still is.
#include "daemon_rig/daemon_test.h"

namespace csi_shim::test {
namespace {

class Verifying : public DaemonTest {
 protected:
  void SetUp() override { StartDaemon({"--verify-period", "20ms", "--resync-period", "50ms"}); }

  // Once two more rounds have begun, the daemon has acted on one that began after this call.
  void AwaitRounds(Rpc question = Rpc::kListVolumes) {
    const std::size_t asked = driver().Count(question);
    ASSERT_TRUE(Eventually([&] { return driver().Count(question) >= asked + 3; }));
  }
};

TEST_F(Verifying, AttachesAgainWhatALaterPageShowsDetached) {
  StartDriver({.largest_page = 1});
  ApplyAndWait({Want("v", "a"), Want("w", "b"), Want("x", "c")});
  driver().ClearJournal();
  driver().SetAttached("x", false);
  ASSERT_TRUE(Eventually([&] { return driver().IsAttached("x"); }));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kAttach));
  EXPECT_EQ(driver().Count(Rpc::kGetVolume), 0);
}

TEST_F(Verifying, AsksForEachVolumeWhenTheDriverCannotList) {
  StartDriver({.lists_volumes = false});
  ApplyAndWait({Want("v", "a")});
  driver().SetAttached("v", false);
  EXPECT_TRUE(Eventually([&] { return driver().IsAttached("v"); }));
  EXPECT_GT(driver().Count(Rpc::kGetVolume), 0);
}

TEST_F(Verifying, AFailedPageChangesNothing) {
  StartDriver({.largest_page = 1});
  ApplyAndWait({Want("v", "a"), Want("w", "b")});
  driver().Always(Rpc::kListVolumes, Fail(Code::kAborted));
  AwaitRounds();
  driver().SetAttached("v", false);
  AwaitRounds();
  EXPECT_EQ(driver().Count(Rpc::kAttach), 2);
}

TEST_F(Verifying, AFailingAttachNeverLeadsToADetach) {
  ApplyAndWait({Want("v", "a")});
  driver().Always(Rpc::kAttach, Fail(Code::kNotFound, "no such disk"));
  driver().SetAttached("v", false);
  ASSERT_TRUE(EventuallySays("v", "no such disk"));
  ASSERT_TRUE(Eventually([&] { return driver().Count(Rpc::kAttach) >= 3; }));
  EXPECT_EQ(driver().Count(Rpc::kUnpublish) + driver().Count(Rpc::kDetach), 0);
  EXPECT_THAT(VolumesInUse(), ElementsAre("v"));
}

TEST_F(Verifying, AnAnswerOlderThanALaterAttachIsDropped) {
  ApplyAndWait({Want("v", "a")});
  const Barrier answering;
  // The reply is put together after the script, so this one says "detached" whenever it is let go.
  driver().Next(
      Rpc::kListVolumes,
      WaitAt(answering, Before([&](const DriverCall&) { driver().SetAttached("v", false); })));
  answering.AwaitArrivals();
  ApplyAndWait({});
  ApplyAndWait({Want("v", "a")});
  const Barrier next_round;
  driver().Always(Rpc::kListVolumes, WaitAt(next_round));
  answering.Open();
  next_round.AwaitArrivals();
  ApplyAndWait({Want("v", "a")});
  EXPECT_EQ(driver().Count(Rpc::kAttach), 2);
}

TEST_F(Verifying, OnlyReportsAManualVolume) {
  ASSERT_THAT(ShimOnDriver({"mount", "v", Target("m").str()}), Exits(0));
  driver().SetAttached("v", false);
  ASSERT_TRUE(EventuallySays("v", "not attached"));
  AwaitRounds();
  EXPECT_EQ(driver().Count(Rpc::kAttach), 1);
}

TEST_F(Verifying, ReportsAChangedPublishContext) {
  ApplyAndWait({Want("v", "a")});
  StartDriver({.publish_context = {{"slot", "eight"}}}).SetAttached("v", false);
  EXPECT_TRUE(EventuallySays("v", "publish context changed"));
}

}  // namespace
}  // namespace csi_shim::test
