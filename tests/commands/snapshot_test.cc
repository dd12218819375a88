// Snapshots, restores, clones and protection, through any driver.
#include <csignal>

#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

class Snapshots : public CommandTest {
 protected:
  void SetUp() override {
    StartDriver({.copies = true, .snapshot_calls_until_ready = 2, .handle_prefix = "id-"});
    ASSERT_THAT(ShimOnDriver({"create", "orders", "--size", "2Gi", "--fs-type", "xfs",
                              "--parameter", "tier=gold"}),
                Exits(0));
  }

  ProgramResult Take() { return Shim({"snapshot", "create", "orders", "before"}); }
  Json Known() { return JsonOf(Shim({"snapshot", "list", "--json"}))["snapshots"]; }

  // The driver has acted, and its answer never arrives.
  void KillInside(Rpc rpc, const Words& words) {
    const Barrier barrier;
    driver().Next(rpc, ActThenWaitAt(barrier));
    Background command(OnRoot(words));
    barrier.AwaitArrivals();
    command.Stop(SIGKILL);
    barrier.Open();
  }
};

TEST_F(Snapshots, OneIsAwaitedAndARepeatTakesNothing) {
  EXPECT_EQ(Take().out, "id-before\n");
  EXPECT_EQ(driver().Count(kSnapshot), 3);
  EXPECT_EQ(driver().Calls(kSnapshot)[0].source, "id-orders");
  EXPECT_THAT(Take(), ExitsSaying(0, "none was taken now"));
  EXPECT_EQ(driver().Count(kSnapshot), 3);
  EXPECT_EQ(Known().at(0)["ready"], true);

  ASSERT_THAT(ShimOnDriver({"create", "other"}), Exits(0));
  EXPECT_THAT(Shim({"snapshot", "create", "other", "before"}), ExitsSaying(3, "another volume"));
  EXPECT_THAT(Shim({"snapshot", "list", "other"}), ExitsSaying(0, "no snapshot"));
}

TEST_F(Snapshots, ACopyIsLikeItsSourceEvenOnceThatIsDeleted) {
  ASSERT_THAT(Take(), Exits(0));
  ASSERT_THAT(Shim({"create", "clone", "--from", "orders", "--size", "3Gi"}), Exits(0));
  ASSERT_THAT(Shim({"delete", "orders"}), Exits(0));
  ASSERT_THAT(Shim({"create", "restore", "--from-snapshot", "before"}), Exits(0));
  const auto calls = driver().Calls(kCreate);
  ASSERT_THAT(calls, SizeIs(3));
  EXPECT_EQ(std::pair(calls[1].source, calls[1].bytes >> 30),
            std::pair(std::string("id-orders"), 3L));
  EXPECT_EQ(std::pair(calls[2].source, calls[2].bytes >> 30),
            std::pair(std::string("id-before"), 2L));
  EXPECT_EQ(calls[2].fs_type, "xfs");
  EXPECT_EQ(calls[2].parameters, (StringMap{{"tier", "gold"}}));
  EXPECT_THAT(Shim({"snapshot", "list", "orders"}), ExitsSaying(0, "before"));
}

TEST_F(Snapshots, ADeletedNameIsNeverSentAsAHandle) {
  ASSERT_THAT(Take(), Exits(0));
  EXPECT_THAT(Shim({"snapshot", "delete", "before"}), Exits(0));
  EXPECT_THAT(ShimOnDriver({"snapshot", "delete", "before"}), Exits(0));
  ASSERT_THAT(driver().Calls(kDeleteSnapshot), SizeIs(1));
  EXPECT_EQ(driver().Calls(kDeleteSnapshot)[0].volume, "id-before");
  EXPECT_THAT(ShimOnDriver({"create", "x", "--from-snapshot", "before"}),
              ExitsSaying(2, "no snapshot"));
  EXPECT_THAT(Known(), IsEmpty());
}

TEST_F(Snapshots, OneWhoseAnswerWasLostIsListedAndCanBeDeleted) {
  KillInside(kSnapshot, {"snapshot", "create", "orders", "before"});
  EXPECT_THAT(Shim({"snapshot", "list"}), ExitsSaying(0, "uncertain"));
  EXPECT_THAT(Shim({"create", "x", "--from-snapshot", "before"}),
              ExitsSaying(3, "never confirmed"));
  EXPECT_THAT(Shim({"delete", "orders"}), ExitsSaying(3, "never confirmed"));
  EXPECT_THAT(Shim({"snapshot", "delete", "before"}), Exits(0));
  EXPECT_EQ(driver().Calls(kDeleteSnapshot).at(0).volume, "id-before");
  EXPECT_THAT(Shim({"delete", "orders"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Snapshots, ACopyWhoseAnswerWasLostIsListedAndCanBeDeleted) {
  KillInside(kCreate, {"create", "clone", "--from", "orders"});
  EXPECT_THAT(Shim({"list", "--all"}), ExitsSaying(0, "clone"));
  EXPECT_THAT(Shim({"delete", "orders"}), ExitsSaying(3, "never confirmed"));
  EXPECT_THAT(Shim({"delete", "clone"}), Exits(0));
  EXPECT_THAT(Shim({"delete", "orders"}), Exits(0));
  EXPECT_THAT(driver().Attachments(), IsEmpty());
  EXPECT_THAT(JsonOf(Shim({"list", "--all", "--json"}))["volumes"], IsEmpty());
}

TEST_F(Snapshots, ARefusalLeavesNoRecord) {
  driver().Next(kSnapshot, Fail(Code::kInvalidArgument));
  driver().Next(kCreate, Fail(Code::kOutOfRange));
  EXPECT_THAT(Take(), Exits(1));
  EXPECT_THAT(Shim({"create", "clone", "--from", "orders"}), Exits(1));
  EXPECT_THAT(Known(), IsEmpty());
  EXPECT_THAT(Shim({"delete", "orders"}), Exits(0));
}

TEST_F(Snapshots, ADriverWithoutThemIsNotAsked) {
  StartDriver({});
  EXPECT_THAT(Take(), ExitsSaying(1, "does not take snapshots"));
  EXPECT_THAT(Shim({"create", "x", "--from", "orders"}), ExitsSaying(1, "does not clone"));
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(Snapshots, ProtectionOutlastsARepeatAndGivesWayOnlyToForce) {
  ASSERT_THAT(ShimOnDriver({"create", "kept", "--protect"}), Exits(0));
  ASSERT_THAT(ShimOnDriver({"create", "kept"}), Exits(0));
  EXPECT_THAT(Shim({"delete", "kept"}), ExitsSaying(3, "protected"));
  ASSERT_THAT(Mount("kept", "a"), Exits(0));
  EXPECT_THAT(Shim({"delete", "kept", "--force"}), Exits(3));
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_EQ(driver().Count(kDelete), 0);
  EXPECT_THAT(Shim({"delete", "kept", "--force"}), Exits(0));

  ASSERT_THAT(Shim({"protect", "orders"}), Exits(0));
  EXPECT_THAT(Shim({"delete", "orders"}), Exits(3));
  ASSERT_THAT(Shim({"protect", "orders", "--off"}), Exits(0));
  EXPECT_THAT(Shim({"delete", "orders"}), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
