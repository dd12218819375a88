// Previews, and giving mounts back.
#include <csignal>
#include <nlohmann/json.hpp>

#include "daemon_rig/daemon_test.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

class Withdrawing : public DaemonTest {
 protected:
  void SetUp() override { StartDaemon(); }

  // Each volume is at the target of its name, with `more` keys.
  ProgramResult ApplyVolumes(const Words& volumes, const Words& options,
                             const std::string& more = "") {
    std::string text = "mounts:\n";
    for (const std::string& volume : volumes) {
      text += fmt::format("- {{driver: {}, endpoint: '{}', volume: {}, target: {}{}}}\n",
                          driver().name(), driver().endpoint(), volume, Target(volume), more);
    }
    WriteText(sandbox() / "mounts.yaml", text);
    return Shim(Words{"apply", (sandbox() / "mounts.yaml").str(), "--wait"} + options);
  }

  std::string Would(std::string_view action, const std::string& volume) {
    return fmt::format("would {} {}/{} at {}\n", action, driver().name(), volume, Target(volume));
  }
};

TEST_F(Withdrawing, ADryRunSaysWhatWouldChangeAndChangesNothing) {
  ASSERT_THAT(ApplyVolumes({"a", "b"}, {}), Exits(0));
  const Words files = FilesUnder(layout().Wanted());
  driver().ClearJournal();
  EXPECT_EQ(ApplyVolumes({"a", "b"}, {"--dry-run"}).out, "nothing to do\n");
  EXPECT_THAT(ApplyVolumes({"a", "c"}, {"--dry-run"}), ExitsSaying(3, "would unmount"));
  EXPECT_EQ(ApplyVolumes({"a", "c"}, {"--dry-run", "--prune"}, ", seal: false").out,
            Would("unmount", "b") + Would("update", "a") + Would("mount", "c"));
  EXPECT_EQ(ApplyVolumes({"a"}, {"--dry-run", "--prune"}, ", fsType: xfs").out,
            Would("unmount", "a") + Would("unmount", "b") + Would("mount", "a"));
  EXPECT_THAT(JsonOf(Shim({"withdraw", "default", "--dry-run", "--json"}))["changes"], SizeIs(2));
  EXPECT_EQ(FilesUnder(layout().Wanted()), files);
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(Withdrawing, AllGivesBackEveryOwnersMountsAndNoCommands) {
  for (const char* name : {"a", "b", "c"})
    ASSERT_THAT(ApplyVolumes({name}, {"--owner", name}), Exits(0));
  ASSERT_THAT(ShimOnDriver({"mount", "mine", Target("mine").str()}), Exits(0));
  EXPECT_THAT(Shim({"withdraw"}), Exits(2));
  EXPECT_THAT(Shim({"withdraw", "a"}), ExitsSaying(0, "gave back 1 mount"));
  EXPECT_THAT(VolumesInUse(), ElementsAre("b", "c", "mine"));

  driver().Always(Rpc::kUnstage, Fail(Code::kInternal), "b");
  EXPECT_THAT(Shim({"withdraw", "--all", "--timeout", "3s"}), ExitsSaying(4, "not yet released"));
  driver().ClearScripts();
  EXPECT_THAT(Shim({"withdraw", "--all"}), Exits(0));
  EXPECT_THAT(VolumesInUse(), ElementsAre("mine"));
}

TEST_F(Withdrawing, ARebootTakesWhatWasForOneBootAndLetsItsFileChange) {
  ASSERT_THAT(ApplyVolumes({"a", "b"}, {"--this-boot-only"}), Exits(0));
  StopDaemon(SIGKILL);
  sandbox().Reboot();
  StartDaemon();
  EXPECT_THAT(ApplyVolumes({"a"}, {"--this-boot-only"}, ", fsType: xfs"), Exits(0));
  EXPECT_THAT(VolumesInUse(), ElementsAre("a"));
}

TEST_F(Withdrawing, AnApplyThatWaitsTriesAtOnceWhatIsBackingOff) {
  // After this many failures the next try is further off than the wait is long.
  constexpr std::size_t kFailures = 10;
  driver().Always(Rpc::kStage, Fail(Code::kInternal, "the array is down"));
  for (std::size_t failures = 0; failures < kFailures;) {
    ASSERT_THAT(ApplyVolumes({"a"}, {"--timeout", "200ms"}), Exits(4));
    ASSERT_TRUE(Eventually([&] { return driver().Count(Rpc::kStage) > failures; },
                           std::chrono::seconds(20)));
    failures = driver().Count(Rpc::kStage);
  }
  driver().ClearScripts();
  EXPECT_THAT(ApplyVolumes({"a"}, {"--timeout", "20s"}), Exits(0));
}

TEST_F(Withdrawing, AnUnimplementedCallIsNotRepeatedUntilTheDriverOrTheRequestChanges) {
  // A socket that has only just appeared cannot be told from the next one.
  const auto await_stamp = [&] {
    return Eventually([&] { return SystemDisk().StampOf(driver().socket()).has_value(); });
  };
  driver().Always(Rpc::kStage, Fail(Code::kUnimplemented, "no such call"));
  ASSERT_TRUE(await_stamp());
  const auto expect_stages_after_two_asks = [&](const std::string& more, std::size_t stages) {
    for (int ask = 0; ask < 2; ++ask) {
      ASSERT_THAT(ApplyVolumes({"a"}, {"--timeout", "500ms"}, more), Not(Exits(0)));
      ASSERT_TRUE(Eventually([&] { return driver().Count(Rpc::kStage) >= stages; }));
      ASSERT_TRUE(EventuallySays("a", "no such call"));
    }
    EXPECT_EQ(driver().Count(Rpc::kStage), stages);
  };
  expect_stages_after_two_asks("", 1);
  expect_stages_after_two_asks(", fsType: xfs", 2);
  driver().Stop();
  driver().ClearScripts();
  driver().Start();
  EXPECT_THAT(ApplyVolumes({"a"}, {}, ", fsType: xfs"), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
