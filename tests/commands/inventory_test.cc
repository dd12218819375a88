// Volumes by their names, and those that are only created.
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using Inventory = CommandTest;

TEST_F(Inventory, ListAllShowsWhatIsOnlyCreatedWithItsNameAndSize) {
  StartDriver({.handle_prefix = "id-"});
  ASSERT_THAT(ShimOnDriver({"create", "orders", "--size", "1Gi"}), Exits(0));
  EXPECT_THAT(JsonOf(Shim({"list", "--json"}))["volumes"], IsEmpty());
  EXPECT_THAT(Shim({"list", "--all"}).out,
              testing::ContainsRegex("id-orders +orders +1 GiB +created"));

  ASSERT_THAT(Shim({"expand", "orders", "--size", "2Gi"}), Exits(0));
  ASSERT_THAT(Shim({"mount", "orders", Target("a").str()}), Exits(0));
  const Json all = JsonOf(Shim({"list", "--all", "--json"}))["volumes"];
  ASSERT_THAT(all, SizeIs(1));
  EXPECT_EQ(all[0]["name"], "orders");
  EXPECT_EQ(all[0]["bytes"], std::int64_t{2} << 30);
}

TEST_F(Inventory, EveryCommandTakesTheNameThatCreateWasGiven) {
  StartDriver({.handle_prefix = "id-"});
  ASSERT_EQ(ShimOnDriver({"create", "orders"}).out, "id-orders\n");
  EXPECT_EQ(Shim({"create", "orders"}).out, "id-orders\n");
  for (const char* command :
       {"inspect", "attach", "stage", "stats", "unstage", "detach", "delete"}) {
    EXPECT_THAT(Shim({command, "orders"}), Exits(0)) << command;
  }
  EXPECT_THAT(driver().Changes("id-orders"),
              ElementsAre(kAttach, kStage, kUnstage, kDetach, kDelete));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Inventory, AHandleWinsAndANameOfTwoVolumesIsRefused) {
  StartDriver({.handle_prefix = "id-"});
  const ScriptedDriver other(sandbox() / "other.sock", sandbox() / "other",
                             {.name = "other.example", .handle_prefix = "x-"});
  ASSERT_THAT(ShimOnDriver({"create", "a"}), Exits(0));
  ASSERT_THAT(ShimOnDriver({"create", "id-a"}), Exits(0));
  ASSERT_THAT(Shim({"mount", "id-a", Target("a").str()}), Exits(0));
  EXPECT_EQ(VolumeAt(Target("a")), "id-a");

  ASSERT_THAT(Shim({"create", "a", "--endpoint", other.endpoint()}), Exits(0));
  EXPECT_THAT(Shim({"delete", "a"}), ExitsSaying(2, "several volumes"));
  EXPECT_THAT(Shim({"delete", "a", "--driver", other.name()}), ExitsSaying(0, "x-a"));
  EXPECT_EQ(driver().Count(kDelete), 0);
}

}  // namespace
}  // namespace csi_shim::test
