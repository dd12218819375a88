// What only the loop backing does: devices, formatting and growing.
#include <blkid.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <atomic>

#include "loop_driver/served_driver.h"
#include "os/device_content.h"
#include "support/command.h"

namespace {
std::atomic<int> probes_to_fail = 0;
}

// NOLINTBEGIN(readability-identifier-naming): the linker's --wrap chooses these names.
extern "C" int __real_blkid_do_safeprobe(blkid_probe probe);
extern "C" int __wrap_blkid_do_safeprobe(blkid_probe probe) {
  return probes_to_fail.exchange(0) > 0 ? -1 : __real_blkid_do_safeprobe(probe);
}
// NOLINTEND(readability-identifier-naming)

namespace csi_shim::test {
namespace {

bool WriteToDevice(const std::string& device, std::string_view bytes) {
  const UniqueFd fd(open(device.c_str(), O_WRONLY | O_SYNC | O_CLOEXEC));
  return fd && write(fd.get(), bytes.data(), bytes.size()) == std::ssize(bytes);
}

std::string StartOf(const AbsolutePath& device, std::size_t count) {
  const UniqueFd fd(open(device.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes(count, '?');
  EXPECT_EQ(read(fd.get(), bytes.data(), count), count);
  return bytes;
}

class LoopBacking : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }

  std::int64_t TotalAt(const AbsolutePath& path) {
    return Must(driver.Stats("v", path)).usage(0).total();
  }

  Sandbox sandbox;
  ServedDriver driver{sandbox, "loop"};
  AbsolutePath target = sandbox / "target";
  AbsolutePath reader = sandbox / "reader";
};

TEST_F(LoopBacking, AFailedProbeIsNotTakenForBlank) {
  Must(driver.Create("v"));
  EXPECT_THAT(driver.Stage("v"), Answers(grpc::FAILED_PRECONDITION, "attach it first"));
  const std::string device = Must(driver.Attach("v"));
  probes_to_fail = 1;
  EXPECT_THAT(driver.Stage("v"), Answers(grpc::INTERNAL, "could not read"));
  EXPECT_EQ(Must(ProbeDeviceContent(device)).kind, DeviceContent::Kind::kBlank);
  Must(driver.Stage("v"));
  EXPECT_EQ(Must(ProbeDeviceContent(device)).type, "ext4");
}

TEST_F(LoopBacking, NeverFormatsTwice) {
  driver.BringUp("v");
  Must(driver.Unstage("v"));
  const std::string device = Must(driver.Attach("v"));
  ASSERT_TRUE(WriteToDevice(device, std::string(8192, '\0')));
  EXPECT_THAT(driver.Stage("v"), Answers(grpc::FAILED_PRECONDITION, "not formatted"));
  EXPECT_EQ(Must(ProbeDeviceContent(device)).kind, DeviceContent::Kind::kBlank);
}

TEST_F(LoopBacking, NeverFormatsWhatWasHandedOutRaw) {
  driver.Use(RawBlock());
  driver.BringUp("v");
  Must(driver.Unstage("v"));
  driver.Use(Filesystem());
  EXPECT_THAT(driver.Stage("v"), Answers(grpc::FAILED_PRECONDITION, "not formatted"));
}

TEST_F(LoopBacking, NeverFormatsOverASignature) {
  Must(driver.Create("v"));
  ASSERT_THAT(RunToEnd({"mkswap", Must(driver.Attach("v"))}), Exits(0));
  EXPECT_THAT(driver.Stage("v"), Answers(grpc::FAILED_PRECONDITION, "holds swap"));
}

TEST_F(LoopBacking, RemembersItsFilesystemAndGrowsXfsOnline) {
  driver.Use(Filesystem("xfs"));
  EXPECT_EQ(Must(driver.Create("v")), 300 * kMebibyte);
  driver.Use(Filesystem());
  driver.BringUp("v");
  Must(driver.Publish("v", target, /*read_only=*/true));
  Must(driver.ExpandStorage("v", 600 * kMebibyte));
  Must(driver.ExpandOnNode("v", target));
  EXPECT_GT(TotalAt(target), 500 * kMebibyte);

  Must(driver.Unpublish("v", target));
  Must(driver.Unstage("v"));
  driver.Use(Filesystem("ext4"));
  EXPECT_THAT(driver.Stage("v"), Answers(grpc::FAILED_PRECONDITION, "holds xfs"));
}

TEST_F(LoopBacking, GrowsExt4OnlineOrAtTheNextStage) {
  driver.BringUp("v");
  const AbsolutePath staging = driver.Staging("v");
  WriteText(staging / "canary", "alive");
  Must(driver.ExpandStorage("v", 64 * kMebibyte));
  // Online takes CAP_SYS_RESOURCE, which not every root has.
  if (const auto grown = driver.ExpandOnNode("v", staging); !grown) {
    EXPECT_THAT(grown, Answers(grpc::FAILED_PRECONDITION, "next stage"));
    Must(driver.Unstage("v"));
    Must(driver.Stage("v"));
  }
  EXPECT_GT(TotalAt(staging), 48 * kMebibyte);
  EXPECT_THAT(driver.ExpandOnNode("v", staging), Succeeds());
  EXPECT_EQ(ReadText(staging / "canary"), "alive");
}

TEST_F(LoopBacking, AReadOnlyBlockTargetRejectsWrites) {
  driver.Use(RawBlock());
  driver.BringUp("v");
  Must(driver.Publish("v", target));
  Must(driver.Publish("v", reader, /*read_only=*/true));
  EXPECT_TRUE(WriteToDevice(target.str(), "alive"));
  EXPECT_FALSE(WriteToDevice(reader.str(), "wrong"));
  EXPECT_EQ(StartOf(reader, 5), "alive");

  Must(driver.ExpandStorage("v", 32 * kMebibyte));
  EXPECT_EQ(lseek(UniqueFd(open(reader.c_str(), O_RDONLY)).get(), 0, SEEK_END), 32 * kMebibyte);
  Must(driver.Unpublish("v", reader));
  EXPECT_THAT(sandbox.LoopDevices(), SizeIs(1));
  EXPECT_THAT(driver.Detach("v"), Answers(grpc::FAILED_PRECONDITION, target.str()));
}

TEST_F(LoopBacking, UnpublishesABlockDeviceThatHasVanished) {
  sandbox.AwaitTurnAtLoopNumbers();
  driver.Use(RawBlock());
  driver.BringUp("v");
  Must(driver.Publish("v", target));
  ASSERT_EQ(ioctl(UniqueFd(open(target.c_str(), O_RDONLY)).get(), LOOP_CLR_FD), 0);
  ASSERT_TRUE(Eventually([&] { return sandbox.LoopDevices().empty(); }));
  Must(driver.Unpublish("v", target));
  EXPECT_FALSE(Exists(target));
}

TEST_F(LoopBacking, DetachFailsWhileTheDeviceIsOpen) {
  Must(driver.Create("v"));
  const std::string device = Must(driver.Attach("v"));
  UniqueFd holder(open(device.c_str(), O_RDONLY | O_CLOEXEC));
  EXPECT_THAT(driver.Detach("v"), Answers(grpc::FAILED_PRECONDITION, "still open"));
  holder.Reset();
  EXPECT_THAT(sandbox.LoopDevices(), ElementsAre(device));
  Must(driver.Detach("v"));
  EXPECT_THAT(sandbox.LoopDevices(), IsEmpty());
}

TEST_F(LoopBacking, LeavesTheDeviceOfANamesake) {
  const Sandbox elsewhere;
  ServedDriver stranger(elsewhere, "loop");
  Must(stranger.Create("v"));
  const std::string theirs = Must(stranger.Attach("v"));
  Must(driver.Create("v"));
  EXPECT_NE(Must(driver.Attach("v")), theirs);
  Must(driver.Detach("v"));
  EXPECT_THAT(elsewhere.LoopDevices(), ElementsAre(theirs));
}

TEST_F(LoopBacking, AFilesystemThatWentReadOnlyIsAbnormal) {
  driver.BringUp("v");
  const AbsolutePath staging = driver.Staging("v");
  ASSERT_EQ(mount(nullptr, staging.c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), 0);
  const v1::VolumeCondition condition = Must(driver.Stats("v", staging)).volume_condition();
  EXPECT_TRUE(condition.abnormal());
  EXPECT_THAT(condition.message(), HasSubstr("read-only"));
}

}  // namespace
}  // namespace csi_shim::test
