// Whoever can still reach a volume keeps it in use, and is named.
#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <optional>

#include "base/text.h"
#include "commands/command_test.h"
#include "fakes/disk_driver.h"
#include "os/system_disk.h"
#include "support/container.h"

namespace csi_shim::test {
namespace {

struct Shape {
  const char* name;
  bool stages;
  bool is_raw;
  const char* storage = is_raw ? "raw" : "ext4";
};

class Held : public CommandTest, public testing::WithParamInterface<Shape> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    MakeDisk();
    ASSERT_THAT(MountDisk(), Exits(0));
  }

  void MakeDisk() {
    disks_ = std::make_unique<DiskDriver>(sandbox(), "disks.example", GetParam().stages);
    disks_->Create("v", StorageNamed(GetParam().storage));
    GetParam().is_raw ? WriteText(elsewhere_, "") : MakeDirectory(elsewhere_);
  }

  ProgramResult MountDisk() {
    const Words words = {"mount", "v", target_.str(), "--endpoint", disks_->scripted().endpoint()};
    return Shim(GetParam().is_raw ? words + Words{"--block"} : words);
  }

  DiskDriver& disks() { return *disks_; }
  const AbsolutePath& target() const { return target_; }
  const AbsolutePath& elsewhere() const { return elsewhere_; }

  void ExpectHeldBy(const std::string& holder, const std::function<void()>& let_go) {
    for (const Words& more : {Words{}, Words{"--force"}}) {
      const ProgramResult result = Umount("a", more);
      EXPECT_NE(result.exit_code, 0);
      EXPECT_THAT(result.err, HasSubstr(holder));
    }
    EXPECT_THAT(VolumesInUse(), ElementsAre("v"));
    EXPECT_EQ(disks_->scripted().Count(kDetach), 0);
    let_go();
    // The kernel takes a namespace or a loop device apart in the background.
    EXPECT_TRUE(Eventually([&] { return Umount("a").exit_code == 0; }));
    EXPECT_EQ(disks_->scripted().Count(kDetach), 1);
  }

 private:
  AbsolutePath target_ = Target("a");
  AbsolutePath elsewhere_ = sandbox() / "elsewhere";
  std::unique_ptr<DiskDriver> disks_;
};

TEST_P(Held, ByItsTargetIsFoundByItsDevice) {
  EXPECT_THAT(Shim({"inspect", disks().DeviceOf("v")}), ExitsSaying(0, target().str()));
}

TEST_P(Held, ByABindOnTheHost) {
  BindMount(target(), elsewhere());
  ExpectHeldBy(elsewhere().str(), [&] { Unmount(elsewhere()); });
}

TEST_P(Held, ByABindInAContainer) {
  std::optional<Container> container;
  container.emplace(R"(mount --bind "$1" "$2")", Words{target().str(), elsewhere().str()});
  ExpectHeldBy(container->Name(), [&] { container.reset(); });
}

TEST_P(Held, ByAnOpenFileAfterALazyUnmount) {
  UniqueFd file(open(target().c_str(), O_RDONLY | O_CLOEXEC));
  Unmount(target());
  ExpectHeldBy(fmt::format("process {} ", getpid()), [&] { file.Reset(); });
}

TEST_P(Held, ByAMappedFile) {
  const AbsolutePath path = GetParam().is_raw ? target() : target() / kCanary;
  void* memory = mmap(nullptr, 1, PROT_READ, MAP_SHARED,
                      UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC)).get(), 0);
  ASSERT_NE(memory, MAP_FAILED);
  ExpectHeldBy(fmt::format("process {} ", getpid()), [&] { munmap(memory, 1); });
}

TEST_P(Held, ByALoopDeviceOnTopOfIt) {
  if (!GetParam().is_raw) WriteText(target() / "image", std::string(4096, 'x'));
  const AbsolutePath path = GetParam().is_raw ? target() : target() / "image";
  const std::string device(Trim(RunToEnd({"losetup", "--find", "--show", path.str()}).out));
  ExpectHeldBy(device, [&] { EXPECT_THAT(RunToEnd({"losetup", "--detach", device}), Exits(0)); });
}

class HeldUnconfirmed : public Held {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    MakeDisk();
  }

  static Rpc FirstCallThatMounts() {
    return GetParam().stages && !GetParam().is_raw ? kStage : kPublish;
  }
  AbsolutePath FirstMount() {
    if (FirstCallThatMounts() == kPublish) return target();
    return layout().StagingPath(Must(VolumeKey::Of({disks().scripted().name(), "v"})));
  }

  void PutRootOnExt4() {
    const std::string image = (sandbox() / "root.ext4").str();
    MakeDirectory(root());
    MustRun({"mkfs.ext4", "-q", "-N", "64", "-O", "^has_journal", image, "1M"});
    MustRun({"mount", "-o", "loop", image, root().str()});
  }

  // Takes every inode and every block.
  void Fill() const {
    const auto filler = [&](int number) { return root() / fmt::format("filler-{}", number); };
    for (int number = 0; SystemDisk().Write(filler(number), "", {0600});) ++number;
    EXPECT_NE(RunToEnd({"dd", "if=/dev/zero", "conv=fsync", "of=" + filler(0).str()}).exit_code, 0);
  }
};

TEST_P(HeldUnconfirmed, ByAContainersCopyOfAMountThatFailedOnAFullDisk) {
  PutRootOnExt4();
  disks().scripted().Next(FirstCallThatMounts(), [&](const Turn& turn) {
    Fill();
    disks().Acting()(turn);
    return Reply{Code::kUnavailable};
  });
  ASSERT_THAT(MountDisk(), Exits(4));
  std::optional<Container> container;
  container.emplace(R"(mount --bind "$1" "$2")", Words{FirstMount().str(), elsewhere().str()});
  ExpectHeldBy(container->Name(), [&] { container.reset(); });
  EXPECT_THAT(FilesUnder(layout().Volumes()), IsEmpty());
}

TEST_P(HeldUnconfirmed, ByAContainersCopyOfWhatAFailedCallMountedAndSomeoneUnmounted) {
  disks().scripted().Next(FirstCallThatMounts(), [&](const Turn& turn) {
    disks().Acting()(turn);
    return Reply{Code::kUnavailable, "it acted"};
  });
  ASSERT_THAT(MountDisk(), Exits(4));
  std::optional<Container> container;
  container.emplace(R"(mount --bind "$1" "$2")", Words{FirstMount().str(), elsewhere().str()});
  Unmount(FirstMount());
  ExpectHeldBy(container->Name(), [&] { container.reset(); });
}

constexpr auto kShapes = std::to_array<Shape>({{"Staged", true, false},
                                               {"Unstaged", false, false},
                                               {"Raw", true, true},
                                               {"RawUnstaged", false, true},
                                               {"RawOwnFile", true, true, "raw_own_file"}});
std::string NameOfShape(const testing::TestParamInfo<Shape>& shape) { return shape.param.name; }

INSTANTIATE_TEST_SUITE_P(Volume, Held, testing::ValuesIn(kShapes), NameOfShape);
INSTANTIATE_TEST_SUITE_P(Volume, HeldUnconfirmed, testing::ValuesIn(kShapes), NameOfShape);

class BuiltInHeld : public CommandTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_ROOT(); }

  void CreateAndMount(const std::string& volume, const Words& more = {}) {
    ASSERT_THAT(Shim(Words{"create", volume, "--driver", "loop", "--size", "16Mi"} + more),
                Exits(0));
    ASSERT_THAT(Shim({"mount", volume, Target(volume).str()}), Exits(0));
  }
};

TEST_F(BuiltInHeld, ABusyTargetNamesWhatKeepsItSo) {
  CreateAndMount("v");
  {
    const Background shell(
        {"sh", "-c", R"(cd "$0" && echo ready && exec sleep infinity)", Target("v").str()});
    ASSERT_TRUE(Eventually([&] { return !shell.out().empty(); }));
    EXPECT_THAT(Umount("v"), ExitsSaying(4, "has its working directory there"));
  }
  MountTmpfs(Target("v/inner"));
  EXPECT_THAT(Umount("v"), ExitsSaying(4, "inner is mounted inside it"));
  Unmount(Target("v/inner"));
  EXPECT_THAT(Umount("v"), Exits(0));
}

TEST_F(BuiltInHeld, ANumberWhoseDeviceFileIsStillBoundGoesToNoOtherVolume) {
  sandbox().AwaitTurnAtLoopNumbers();
  CreateAndMount("first", {"--block"});
  ASSERT_THAT(RunToEnd({"losetup", "--detach", sandbox().LoopDevices().at(0)}), Exits(0));
  ASSERT_TRUE(Eventually([&] { return sandbox().LoopDevices().empty(); }));
  CreateAndMount("second", {"--block"});
  WriteText(Target("second"), "second");
  EXPECT_NE(LabelAt(Target("first")), "second");
}

}  // namespace
}  // namespace csi_shim::test
