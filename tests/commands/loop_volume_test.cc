// Real filesystems on real loop devices, through the built-in driver.
#include <fcntl.h>
#include <sys/statvfs.h>

#include <csignal>
#include <filesystem>

#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

constexpr std::int64_t kMebibyte = 1 << 20;

class LoopVolume : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }

  ProgramResult Create(const Words& more = {}) {
    return Shim(Words{"create", "data", "--driver", "loop", "--size", "32Mi"} + more);
  }
  ProgramResult MountAt(std::string_view target, const Words& more = {}) {
    return Shim(Words{"mount", "data", Target(target).str()} + more);
  }
  void DeleteAndExpectNothingLeft() {
    EXPECT_THAT(Shim({"delete", "data"}), Exits(0));
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
};

TEST_F(LoopVolume, DataSurvivesUmountARebootMountAndExpand) {
  ASSERT_THAT(Create(), Exits(0));
  ASSERT_THAT(MountAt("a"), Exits(0));
  WriteText(Target("a/greeting"), "hello");
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(sandbox().LoopDevices(), IsEmpty());
  ASSERT_THAT(MountAt("a"), Exits(0));
  sandbox().Reboot();

  ASSERT_THAT(MountAt("a"), Exits(0));
  EXPECT_LT(JsonOf(Shim({"stats", "data", "--json"}))["bytes"]["total"], 32 * kMebibyte);
  const Json expansion = JsonOf(Shim({"expand", "data", "--size", "96Mi", "--json"}));
  if (expansion.at("growsAtNextStage")) {
    ASSERT_THAT(Umount("a"), Exits(0));
    ASSERT_THAT(MountAt("a"), Exits(0));
  }
  const Json stats = JsonOf(Shim({"stats", "data", "--json"}));
  EXPECT_GT(stats["bytes"]["total"], 64 * kMebibyte);
  EXPECT_EQ(stats["condition"]["abnormal"], false);
  EXPECT_EQ(ReadText(Target("a/greeting")), "hello");
  ASSERT_THAT(Umount("a"), Exits(0));
  DeleteAndExpectNothingLeft();
}

TEST_F(LoopVolume, TwoTargetsShareOneDevice) {
  ASSERT_THAT(Create({"--mount-flag", "noatime"}), Exits(0));
  ASSERT_THAT(MountAt("a"), Exits(0));
  ASSERT_THAT(MountAt("b", {"--read-only"}), Exits(0));
  EXPECT_THAT(sandbox().LoopDevices(), SizeIs(1));
  WriteText(Target("a/file"), "shared");
  EXPECT_EQ(ReadText(Target("b/file")), "shared");
  EXPECT_ANY_THROW(WriteText(Target("b/file"), "changed"));
  struct statvfs filesystem = {};
  ASSERT_EQ(statvfs(Target("a").c_str(), &filesystem), 0);
  EXPECT_NE(filesystem.f_flag & ST_NOATIME, 0);

  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Umount("b"), Exits(0));
  DeleteAndExpectNothingLeft();
}

TEST_F(LoopVolume, RawBlockKeepsItsBytesGrowsAndCanBeReadOnly) {
  ASSERT_THAT(Create({"--block"}), Exits(0));
  ASSERT_THAT(MountAt("disk"), Exits(0));
  ASSERT_TRUE(std::filesystem::is_block_file(Target("disk").str()));
  WriteText(Target("disk"), "raw bytes");
  ASSERT_THAT(Shim({"expand", "data", "--size", "48Mi"}), Exits(0));
  EXPECT_EQ(lseek(UniqueFd(open(Target("disk").c_str(), O_RDONLY | O_CLOEXEC)).get(), 0, SEEK_END),
            48 * kMebibyte);
  EXPECT_EQ(JsonOf(Shim({"stats", "data", "--json"}))["bytes"]["total"], 48 * kMebibyte);
  ASSERT_THAT(Umount("disk"), Exits(0));

  ASSERT_THAT(MountAt("disk", {"--read-only"}), Exits(0));
  EXPECT_ANY_THROW(WriteText(Target("disk"), "overwritten"));
  EXPECT_EQ(RunToEnd({"head", "-c", "9", Target("disk").str()}).out, "raw bytes");
  ASSERT_THAT(Umount("disk"), Exits(0));
  DeleteAndExpectNothingLeft();
}

TEST_F(LoopVolume, ARawDeviceThatVanishedIsTornDownFromTheRecord) {
  sandbox().AwaitTurnAtLoopNumbers();
  ASSERT_THAT(Create({"--block"}), Exits(0));
  ASSERT_THAT(MountAt("disk"), Exits(0));
  ASSERT_THAT(RunToEnd({"losetup", "--detach", sandbox().LoopDevices().at(0)}), Exits(0));
  ASSERT_TRUE(Eventually([&] { return sandbox().LoopDevices().empty(); }));
  EXPECT_THAT(Umount("disk"), Exits(0));
  DeleteAndExpectNothingLeft();
}

TEST_F(LoopVolume, AContainersOwnBindHoldsTheDetachAndIsNamed) {
  ASSERT_THAT(Create(), Exits(0));
  ASSERT_THAT(MountAt("a"), Exits(0));
  MakeDirectory(Target("inside"));
  const std::string staging = Listed("data")["stagingPath"];
  Background container({"unshare", "--mount", "sh", "-c",
                        R"(mount --bind "$0" "$1" && umount "$0" "$2" && echo && exec sleep 600)",
                        Target("a").str(), Target("inside").str(), staging});
  ASSERT_TRUE(Eventually([&] { return !container.out().empty(); })) << container.err();

  for (const Words& more : {Words(), Words{"--force"}}) {
    EXPECT_THAT(Umount("a", more), ExitsSaying(4, fmt::format("process {} ", container.pid())));
  }
  EXPECT_THAT(VolumesInUse(), ElementsAre("data"));
  EXPECT_THAT(Shim({"detach", "data"}), Exits(3));
  EXPECT_THAT(sandbox().LoopDevices(), SizeIs(1));

  container.Stop(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return Umount("a").exit_code == 0; }));
  DeleteAndExpectNothingLeft();
}

using ServedLoopDriver = CommandTest;

TEST_F(ServedLoopDriver, ServesDirectoriesToAnyoneAcrossItsOwnRestart) {
  const AbsolutePath socket = sandbox() / "loop.sock";
  const Words serve = OnRoot(
      {"loop-driver", "--endpoint", socket.str(), "--state-dir", (sandbox() / "loop-state").str()});
  const auto is_serving = [](const Background& server) {
    return Eventually([&] { return server.err().find("serving") != std::string::npos; });
  };
  Background first(serve);
  ASSERT_TRUE(is_serving(first));
  ASSERT_THAT(
      Shim({"create", "data", "--endpoint", socket.str(), "--parameter", "backing=directory"}),
      Exits(0));
  ASSERT_THAT(Shim({"mount", "data", Target("a").str()}), Exits(0));
  first.Stop(SIGKILL);
  EXPECT_THAT(Umount("a"), ExitsSaying(4, "Connection refused"));

  Background second(serve);
  ASSERT_TRUE(is_serving(second));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Shim({"delete", "data"}), Exits(0));
  EXPECT_THAT(second.Stop(SIGTERM), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
