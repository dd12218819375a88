// Shell drivers, real mounts, and the command.
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/text.h"
#include "flex/flex_host.h"
#include "flex/source.h"
#include "os/descriptor_io.h"

namespace csi_shim::test {
namespace {

constexpr const char* kNotSupported = R"(echo '{"status": "Not supported"}'; exit 1 ;;)";

using FlexLifeCycle = FlexHost;

TEST_F(FlexLifeCycle, ManualsExampleMountsAndUnmounts) {
  MakeDirectory(flex_dir);
  const std::string example = SOURCE_DIRECTORY "/docs/examples/flexvolume-dir";
  ASSERT_THAT(RunToEnd({"install", "-D", example, (HomeOf("dir") / "dir").str()}), Exits(0));
  ASSERT_THAT(Mount("dir", example_base), Exits(0));
  WriteText(target / "canary", "alive");
  ASSERT_THAT(Mount("dir"), Exits(0));
  EXPECT_EQ(LayersAt(target), 1U);
  EXPECT_THAT(InUse(), ElementsAre("test/dir/vol"));
  EXPECT_THAT(ReadText(root / "plugins/kubernetes.io/flexvolume/test~dir" / Sha256Hex("vol") /
                       "vol_data.json"),
              HasSubstr(R"("driverName":"test/dir")"));

  // The record knows where the driver is.
  ASSERT_THAT(RunToEnd(ShimWords(root, {"umount", target.str()})), Exits(0));
  ExpectNothingLeft();
  EXPECT_EQ(ReadText(box / "volumes/vol/canary"), "alive");
}

TEST_F(FlexLifeCycle, AttachingDriverGetsKubeletsCallsAndTwoTargetsShareThem) {
  SKIP_WITHOUT_ROOT();
  Install("disk", "", Otherwise::kDiskDriver);
  MakeImage("vol", "ext4");
  WriteText(box / "secrets", "key=hunter2\n");
  ASSERT_THAT(Mount("disk", {"--fs-type", "ext4", "--context", "zone=a", "--fs-group", "0",
                             "--secrets", (box / "secrets").str()}),
              Exits(0));
  const std::string device = box.LoopDevices().at(0);
  const std::string staging = MountsUnder(root).at(0);
  const std::string node = flex::DefaultNodeName();
  const std::string json = R"({"kubernetes.io/fsType":"ext4","kubernetes.io/pvOrVolumeName":"vol",)"
                           R"("kubernetes.io/readwrite":"rw","zone":"a"})";
  const std::string mount_json =
      R"({"kubernetes.io/fsType":"ext4","kubernetes.io/mounterArgs.FsGroup":"0",)"
      R"("kubernetes.io/pod.name":"","kubernetes.io/pod.namespace":"","kubernetes.io/pod.uid":"",)"
      R"("kubernetes.io/pvOrVolumeName":"vol","kubernetes.io/readwrite":"rw",)"
      R"("kubernetes.io/secret/key":"aHVudGVyMg==","kubernetes.io/serviceAccount.name":"",)"
      R"("zone":"a"})";
  EXPECT_THAT(Calls("disk"),
              ElementsAre("init", "getvolumename " + json, Join({"attach", json, node}, " "),
                          Join({"waitforattach", device, json}, " "),
                          Join({"mountdevice", staging, device, json}, " "),
                          Join({"mount", target.str(), mount_json}, " ")));

  WriteText(target / "canary", "alive");
  const AbsolutePath second = box / "second";
  ASSERT_THAT(Shim({"mount", "vol", second.str(), "--read-only"}), Exits(0));
  EXPECT_EQ(ReadText(second / "canary"), "alive");
  ASSERT_THAT(Umount(), Exits(0));
  WriteText(box / "disk.calls", "");
  ASSERT_THAT(Shim({"umount", second.str()}), Exits(0));
  EXPECT_THAT(Calls("disk"), ElementsAre("init", "unmount " + second.str(),
                                         "unmountdevice " + staging, "detach vol " + node));
  ExpectNothingLeft();
}

TEST_F(FlexLifeCycle, MountsAgainAfterAReboot) {
  SKIP_WITHOUT_ROOT();
  Install("disk", "", Otherwise::kDiskDriver);
  MakeImage("vol", "ext4");
  ASSERT_THAT(Mount("disk"), Exits(0));
  WriteText(target / "canary", "alive");
  box.Reboot();
  ASSERT_THAT(Mount("disk"), Exits(0));
  EXPECT_EQ(ReadText(target / "canary"), "alive");
  EXPECT_EQ(Count("disk", "attach"), 2U);
}

class FlexFallbacks : public FlexHost {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    Install("disk", std::string("waitforattach | *mount*) ") + kNotSupported,
            Otherwise::kDiskDriver);
  }
};

TEST_F(FlexFallbacks, MountAndUnmountForADriverThatOnlyAttaches) {
  MakeImage("vol", "ext4");
  ASSERT_THAT(Mount("disk", {"--read-only"}), Exits(0));
  EXPECT_TRUE(Exists(target / "lost+found"));
  EXPECT_THROW(WriteText(target / "file", ""), std::runtime_error);
  ASSERT_THAT(Umount(), Exits(0));
  ExpectNothingLeft();
}

TEST_F(FlexFallbacks, NeverFormat) {
  MakeImage("vol", "");
  EXPECT_THAT(Mount("disk", {"--fs-type", "ext4"}), ExitsSaying(3, "is blank"));
  ExpectNothingLeft();
  EXPECT_EQ(ReadText(box / "images/vol").find_first_not_of('\0'), std::string::npos);

  MakeImage("vol", "ext4");
  EXPECT_THAT(Mount("disk", {"--fs-type", "xfs"}), ExitsSaying(3, "holds ext4"));
}

TEST_F(FlexFallbacks, EndAtTheDeadlineWhenTheDeviceHangs) {
  // Opening a FIFO blocks, as opening a disk does whose server has gone.
  ASSERT_EQ(mkfifo((box / "fifo").c_str(), 0600), 0);
  WriteText(box / "bin/blkid", fmt::format("#!/bin/sh\nexec cat {}\n", box / "fifo"));
  ASSERT_EQ(chmod((box / "bin/blkid").c_str(), 0755), 0);
  MakeImage("vol", "ext4");
  EXPECT_THAT(RunToEnd(ShimWith(MountWords("disk", {"--timeout", "3s"})),
                       {fmt::format("PATH={}:{}", box / "bin", std::getenv("PATH"))}),
              Exits(4));
  EXPECT_THAT(InUse(), SizeIs(1));
  ASSERT_THAT(Umount(), Exits(0));
  ExpectNothingLeft();
}

TEST_F(FlexFallbacks, GrowTheFilesystem) {
  MakeImage("vol", "xfs", "300M");
  ASSERT_THAT(Mount("disk"), Exits(0));
  ASSERT_THAT(Shim({"expand", "vol", "--size", "400Mi"}), Exits(0));
  EXPECT_GT(std::filesystem::space(target.str()).capacity, 300U << 20U);
  EXPECT_THAT(Calls("disk").back(),
              testing::MatchesRegex("expandfs \\{.*\\} /dev/loop[0-9]+ /.*/globalmount 419430400 "
                                    "[1-9][0-9]+"));

  Install("disk", std::string("expandvolume) ") + kNotSupported, Otherwise::kDiskDriver);
  EXPECT_THAT(Shim({"expand", "vol", "--size", "1Gi"}), ExitsSaying(1, "still has only 400 MiB"));
}

TEST_F(FlexLifeCycle, NeverBindsAStagingDirectoryWithNothingMounted) {
  Install("idle", "init) ok ;;");
  EXPECT_THAT(Mount("idle"), ExitsSaying(1, "no device mounted"));
  ExpectNothingLeft();
}

TEST_F(FlexLifeCycle, CapabilitiesDecideOnTheGroupWalkStatsAndResizing) {
  SKIP_WITHOUT_ROOT();
  const auto group_after_mount = [&](const std::string& capabilities) {
    Install("tmp", fmt::format(R"(init) ok '"capabilities": {{"attach": false{}}}' ;;
                                  mount) mount -t tmpfs -o size=1m none "$2"; ok ;;
                                  expandvolume) ok ;;)",
                               capabilities));
    EXPECT_THAT(Mount("tmp", {"--fs-group", "4242"}), Exits(0));
    struct stat status = {};
    EXPECT_EQ(stat(target.c_str(), &status), 0);
    return status.st_gid;
  };
  EXPECT_EQ(group_after_mount(""), 4242U);
  EXPECT_THAT(Shim({"stats", "vol"}), ExitsSaying(1, "does not report usage"));
  ASSERT_THAT(Umount(), Exits(0));

  EXPECT_EQ(group_after_mount(
                R"(, "fsGroup": false, "supportsMetrics": true, "requiresFSResize": false)"),
            0U);
  EXPECT_EQ(JsonOf(Shim({"stats", "vol", "--json"})).at("bytes").at("total"), 1 << 20);
  EXPECT_THAT(Shim({"expand", "vol", "--size", "2Mi"}), Exits(0));
  EXPECT_THAT(Commands("tmp"), ElementsAre("mount", "unmount", "mount", "expandvolume"));
}

struct CrashPoint {
  Otherwise driver;
  std::string command;
};

bool ProcessEnds(const AbsolutePath& pid_file) {
  const std::string command_line = fmt::format("/proc/{}/cmdline", Trim(ReadText(pid_file)));
  return Eventually([&] {
    const auto words = ReadFile(command_line, 4096);
    return !words || words->empty();
  });
}

// csi-shim is killed during one call, before or after the driver has acted. Then the volume is
// either mounted again first, or given back at once.
class FlexCrash : public FlexHost,
                  public testing::WithParamInterface<std::tuple<CrashPoint, bool, bool>> {};

TEST_P(FlexCrash, LeavesWhatBothMountAndUmountCanFinish) {
  const auto& [point, has_acted, mounts_again] = GetParam();
  if (point.driver == Otherwise::kDiskDriver) {
    SKIP_WITHOUT_ROOT();
    MakeImage("vol", "ext4");
  }
  Install(
      "d",
      fmt::format(
          R"({}) {} sleep 600 & echo $! >"$BOX/pid.new"; mv "$BOX/pid.new" "$BOX/pid"; wait ;;)",
          point.command, has_acted ? R"(real "$@";)" : ""),
      point.driver);
  const bool is_going_up = !point.command.starts_with("un") && point.command != "detach";
  if (!is_going_up) {
    ASSERT_THAT(Mount("d", example_base), Exits(0));
  }
  Background doomed(
      ShimWith(is_going_up ? MountWords("d", example_base) : Words{"umount", target.str()}));
  ASSERT_TRUE(Eventually([&] { return Exists(box / "pid"); })) << doomed.err();
  doomed.Stop(SIGKILL);

  // No part of the driver lives on, to act after its record is gone.
  EXPECT_TRUE(ProcessEnds(box / "pid"));
  if (point.command != "attach" && point.command != "detach") {
    EXPECT_THAT(InUse(), ElementsAre("test/d/vol"));
  }

  Install("d", "", point.driver);
  if (mounts_again) {
    ASSERT_THAT(Mount("d", example_base), Exits(0));
    EXPECT_EQ(LayersAt(target), 1U);
  }
  ASSERT_THAT(Umount(), Exits(0));
  ExpectNothingLeft();
}

// On a busy machine csi-shim may not have run again since it started the driver.
TEST_F(FlexCrash, AtTheDriversVeryStartLeavesNoPartOfIt) {
  // The driver's parent only supervises it for the command.
  Install("d", R"(mount) sleep 600 & echo $! >"$BOX/pid"
    read -r _ _ _ command _ </proc/$PPID/stat; kill -KILL $command; wait ;;)");
  for (int attempt = 0; attempt < 5; ++attempt) {
    ASSERT_THAT(Mount("d"), Exits(128 + SIGKILL));
    ASSERT_TRUE(ProcessEnds(box / "pid"));
  }
}

INSTANTIATE_TEST_SUITE_P(
    EveryCall, FlexCrash,
    testing::Combine(testing::Values(CrashPoint{Otherwise::kExampleDriver, "mount"},
                                     CrashPoint{Otherwise::kExampleDriver, "unmount"},
                                     CrashPoint{Otherwise::kDiskDriver, "attach"},
                                     CrashPoint{Otherwise::kDiskDriver, "mountdevice"},
                                     CrashPoint{Otherwise::kDiskDriver, "mount"},
                                     CrashPoint{Otherwise::kDiskDriver, "unmount"},
                                     CrashPoint{Otherwise::kDiskDriver, "unmountdevice"},
                                     CrashPoint{Otherwise::kDiskDriver, "detach"}),
                     testing::Bool(), testing::Bool()));

}  // namespace
}  // namespace csi_shim::test
