// Whoever can still reach a volume keeps it in use, and is named.
#include <fcntl.h>
#include <sys/mman.h>

#include <optional>

#include "base/text.h"
#include "commands/command_test.h"
#include "fakes/disk_driver.h"
#include "support/container.h"

namespace csi_shim::test {
namespace {

struct Shape {
  const char* name;
  bool stages;
  bool is_raw;
};

class Held : public CommandTest, public testing::WithParamInterface<Shape> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    disks_ = std::make_unique<DiskDriver>(sandbox(), "disks.example", GetParam().stages);
    disks_->Create("v", GetParam().is_raw);
    const Words words = {"mount", "v", target_.str(), "--endpoint", disks_->scripted().endpoint()};
    ASSERT_THAT(Shim(GetParam().is_raw ? words + Words{"--block"} : words), Exits(0));
    GetParam().is_raw ? WriteText(elsewhere_, "") : MakeDirectory(elsewhere_);
  }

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

INSTANTIATE_TEST_SUITE_P(Volume, Held,
                         testing::Values(Shape{"Staged", true, false},
                                         Shape{"Unstaged", false, false}, Shape{"Raw", true, true},
                                         Shape{"RawUnstaged", false, true}),
                         [](const auto& shape) { return shape.param.name; });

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
  CreateAndMount("first", {"--block"});
  AwaitTurnAtLoopNumbers();
  ASSERT_THAT(RunToEnd({"losetup", "--detach", sandbox().LoopDevices().at(0)}), Exits(0));
  ASSERT_TRUE(Eventually([&] { return sandbox().LoopDevices().empty(); }));
  CreateAndMount("second", {"--block"});
  WriteText(Target("second"), "second");
  EXPECT_NE(LabelAt(Target("first")), "second");
}

}  // namespace
}  // namespace csi_shim::test
