// The built-in driver keeps what it has accepted, on a real disk that fills up or loses its power.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <bit>
#include <filesystem>
#include <random>

#include "base/text.h"
#include "commands/command_test.h"
#include "fakes/findings.h"
#include "fakes/scratch_disk.h"
#include "support/interception.h"

namespace csi_shim::test {
namespace {

constexpr std::int64_t kMebi = 1 << 20;

std::string Noise(std::size_t bytes) {
  std::mt19937 random(bytes);
  std::string noise(bytes, '\0');
  for (char& byte : noise) byte = static_cast<char>(random());
  return noise;
}

class Room : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }

  ScratchDisk& UseDisk(const std::string& type, std::int64_t mebibytes) {
    return disk_.emplace(sandbox(), root(), type, mebibytes);
  }
  ScratchDisk& disk() { return disk_.value(); }

  ProgramResult Create(const std::string& size, const Words& more = {}) {
    return Shim(Words{"create", "v", "--driver", "loop", "--size", size} + more);
  }
  Words Mounting(const Words& more = {}) {
    return OnRoot(Words{"mount", "v", Target("a").str()} + more);
  }
  AbsolutePath Image() { return layout().LoopDriverState() / "volumes/v/image"; }

  std::int64_t Allocated() {
    struct stat status = {};
    EXPECT_EQ(stat(Image().c_str(), &status), 0);
    return status.st_blocks * S_BLKSIZE;
  }
  std::int64_t Capacity() {
    struct statvfs space = {};
    EXPECT_EQ(statvfs(Target("a").c_str(), &space), 0);
    return static_cast<std::int64_t>(space.f_blocks * space.f_frsize);
  }

 private:
  std::optional<ScratchDisk> disk_;
};

class RoomOn : public Room, public testing::WithParamInterface<const char*> {};

TEST_P(RoomOn, AWriteThatTheVolumeHasRoomForOutlastsATrimAndAFullDisk) {
  UseDisk(GetParam(), 400);
  ASSERT_THAT(Create("64Mi"), Exits(0));
  ASSERT_THAT(RunToEnd(Mounting()), Exits(0));
  RunToEnd({"fstrim", Target("a").str()});
  EXPECT_GE(Allocated(), 64 * kMebi);
  disk().Fill();
  const std::string content = Noise(40 * kMebi);
  WriteText(Target("a/file"), content);
  MustRun({"sync", Target("a/file").str()});
  disk().MakeRoom();
  ASSERT_THAT(Umount("a"), Exits(0));
  ASSERT_THAT(RunToEnd(Mounting()), Exits(0));
  EXPECT_TRUE(ReadText(Target("a/file")) == content);
}

INSTANTIATE_TEST_SUITE_P(Disks, RoomOn, testing::Values("ext4", "xfs", "btrfs"),
                         [](const auto& row) { return row.param; });

TEST_F(Room, IsRefusedWithHowMuchThereIs) {
  UseDisk("ext4", 128);
  EXPECT_THAT(Create("1Gi"), ExitsSaying(1, "needs 1 GiB on the disk, which has room for 1"));
  EXPECT_THAT(Shim({"list", "--all"}).out, Not(HasSubstr("loop")));
  ASSERT_THAT(Create("64Mi"), Exits(0));
  EXPECT_THAT(Shim({"expand", "v", "--size", "60Gi"}), ExitsSaying(1, "which has room for"));
  EXPECT_EQ(std::filesystem::file_size(Image().str()), 64 * kMebi);
}

TEST_F(Room, OfAThinVolumeIsTakenAndGivenBackAsItIsUsed) {
  UseDisk("ext4", 128);
  ASSERT_THAT(Create("256Mi", {"--parameter", "thin=true"}), Exits(0));
  ASSERT_THAT(RunToEnd(Mounting()), Exits(0));
  WriteText(Target("a/file"), Noise(32 * kMebi));
  MustRun({"sync", "--file-system", Target("a").str()});
  const std::int64_t in_use = Allocated();
  std::filesystem::remove(Target("a/file").str());
  MustRun({"sync", "--file-system", Target("a").str()});
  EXPECT_TRUE(Eventually([&] { return Allocated() < in_use - 24 * kMebi; }));
}

TEST_F(Room, OfAnOlderVolumeIsReservedAtItsAttachOrIsAFinding) {
  UseDisk("ext4", 128);
  ASSERT_THAT(Create("64Mi", {"--parameter", "thin=true"}), Exits(0));
  WriteText(Image().Parent() / "volume.json",
            R"({"bytes":67108864,"format":1,"fsType":"","hasData":false,"mustGrow":false})");
  disk().Fill(24 * kMebi);
  ASSERT_THAT(RunToEnd(Mounting()), Exits(0));
  EXPECT_THAT(FindingsOf(Shim({"doctor", "--json"})),
              ElementsAre(testing::Field(&Found::message, HasSubstr("is not reserved"))));
  disk().MakeRoom();
  ASSERT_THAT(Shim({"expand", "v", "--size", "67108864"}), Exits(0));
  EXPECT_THAT(Shim({"doctor"}), Exits(0));

  ASSERT_THAT(Umount("a"), Exits(0));
  MustRun({"fallocate", "--dig-holes", Image().str()});
  MustRun({"fallocate", "--punch-hole", "--offset", "60MiB", "--length", "2MiB", Image().str()});
  ASSERT_THAT(RunToEnd(Mounting()), Exits(0));
  EXPECT_GE(Allocated(), 64 * kMebi);
}

TEST_F(Room, AFilesystemWithErrorsIsRepairedOrOnlyRead) {
  ASSERT_THAT(Create("32Mi"), Exits(0));
  ASSERT_THAT(RunToEnd(Mounting()), Exits(0));
  WriteText(Target("a/file"), "kept");
  WriteText(Target("a/lost/inner"), "");
  const auto damage = [&](const std::string& command) {
    ASSERT_THAT(Umount("a"), Exits(0));
    for (const std::string& one : Words{command, "ssv state 3", "ssv error_count 1"}) {
      MustRun({"debugfs", "-w", "-R", one, Image().str()});
    }
  };
  damage("sif file links_count 5");
  ASSERT_THAT(RunToEnd(Mounting()), Exits(0));
  EXPECT_THAT(Shim({"doctor"}), Exits(0));

  damage("unlink lost");
  const ProgramResult refused = RunToEnd(Mounting());
  ASSERT_THAT(refused, ExitsSaying(1, "is not mounted for writing"));
  ASSERT_THAT(RunToEnd(Mounting({"--mount-flag", "ro"})), Exits(0));
  EXPECT_EQ(ReadText(Target("a/file")), "kept");
  ASSERT_THAT(Umount("a"), Exits(0));
  ASSERT_THAT(refused.err, HasSubstr("e2fsck -f " + Image().str()));
  RunToEnd({"e2fsck", "-f", "-y", Image().str()});
  EXPECT_THAT(RunToEnd(Mounting()), Exits(0));
}

enum class Mishap { kFullDisk, kPowerCut, kPowerCutAfterWriteback };

struct Ordeal {
  const char* name;
  const char* type;
  bool is_thin;
  Mishap mishap;
};

// Runs a command again and again, with the mishap one step later each time.
class AtEachStep : public Room, public testing::WithParamInterface<Ordeal> {
 protected:
  static bool IsXfs() { return GetParam().type == std::string_view("xfs"); }
  static std::int64_t FirstSize() { return (IsXfs() ? 300 : 8) * kMebi; }

  Words Creating() {
    return OnRoot({"create", "v", "--driver", "loop", "--size", std::to_string(FirstSize()),
                   "--fs-type", GetParam().type, "--parameter",
                   GetParam().is_thin ? "thin=true" : "thin=false"});
  }

  // A step is a change of the driver's files or its device. Of a tool's plain writes, which are
  // hundreds, the 1st, 4th, 16th and so on after each sync count. False if there is no such step.
  bool RunWithMishapAt(int step, const Words& words) {
    int steps = 0;
    unsigned writes = 0;
    RunIntercepted(
        words, {SYS_fsync, SYS_fdatasync, SYS_fallocate, SYS_ftruncate, SYS_pwrite64, SYS_sendfile},
        [&](const SystemCall& call) {
          const std::string file = call.FileAt(0);
          if (!file.starts_with("/dev/loop") && !file.starts_with(layout().LoopDriverState().str()))
            return 0;
          writes = call.number == SYS_pwrite64 || call.number == SYS_sendfile ? writes + 1 : 0;
          const bool is_step =
              writes == 0 || (std::has_single_bit(writes) && std::countr_zero(writes) % 2 == 0);
          if (is_step && ++steps == step) Strike();
          return 0;
        });
    if (steps < step) return false;
    if (GetParam().mishap == Mishap::kFullDisk) {
      disk().MakeRoom();
      EXPECT_THAT(Umount("a"), Exits(0));
    } else {
      sandbox().Reboot();
      disk().Mount();
    }
    return true;
  }

  void Strike() {
    if (GetParam().mishap == Mishap::kFullDisk) return disk().Fill();
    if (GetParam().mishap == Mishap::kPowerCutAfterWriteback) {
      for (const std::string& device : sandbox().LoopDevices()) RunToEnd({"sync", device});
      MustRun({"sync", "--file-system", root().str()});
    }
    disk().CutPower();
  }

  void UnmountAndCheck() {
    ASSERT_THAT(Umount("a"), Exits(0));
    EXPECT_THAT(RunToEnd(IsXfs() ? Words{"xfs_repair", "-n", "-f", Image().str()}
                                 : Words{"e2fsck", "-f", "-n", Image().str()}),
                Exits(0));
    ASSERT_THAT(Shim({"delete", "v"}), Exits(0));
  }
};

TEST_P(AtEachStep, OfCreateAndFormat) {
  UseDisk("ext4", 1024);
  const Words both = {"sh", "-c", Join(Creating(), " ") + " && " + Join(Mounting(), " ")};
  int step = 1;
  for (; RunWithMishapAt(step, both) && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    ASSERT_THAT(RunToEnd(both), Exits(0));
    WriteText(Target("a/file"), "written");
    EXPECT_TRUE(GetParam().is_thin || Allocated() >= FirstSize());
    UnmountAndCheck();
  }
  EXPECT_GT(step, 10);
}

TEST_P(AtEachStep, OfGrowth) {
  UseDisk("ext4", 1024);
  const std::string content = Noise(4 * kMebi);
  const Words expanding = OnRoot({"expand", "v", "--size", "600Mi"});
  const Words both = {"sh", "-c", Join(expanding, " ") + " && " + Join(Mounting(), " ")};
  int step = 0;
  for (bool has_struck = true; has_struck && !HasFailure();) {
    SCOPED_TRACE(++step);
    ASSERT_THAT(RunToEnd(Creating()), Exits(0));
    ASSERT_THAT(RunToEnd(Mounting()), Exits(0));
    WriteText(Target("a/file"), content);
    ASSERT_THAT(Umount("a"), Exits(0));
    has_struck = RunWithMishapAt(step, both);
    ASSERT_THAT(RunToEnd(both), Exits(0));
    EXPECT_TRUE(ReadText(Target("a/file")) == content);
    EXPECT_GT(Capacity(), 500 * kMebi);
    UnmountAndCheck();
  }
  EXPECT_GT(step, 5);
}

INSTANTIATE_TEST_SUITE_P(
    Ordeals, AtEachStep,
    testing::Values(Ordeal{"Ext4Full", "ext4", false, Mishap::kFullDisk},
                    Ordeal{"ThinExt4Full", "ext4", true, Mishap::kFullDisk},
                    Ordeal{"ThinXfsFull", "xfs", true, Mishap::kFullDisk},
                    Ordeal{"Ext4Cut", "ext4", false, Mishap::kPowerCut},
                    Ordeal{"Ext4CutLate", "ext4", false, Mishap::kPowerCutAfterWriteback},
                    Ordeal{"XfsCutLate", "xfs", false, Mishap::kPowerCutAfterWriteback}),
    [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace csi_shim::test
