// What holds for both backings.
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <thread>

#include "loop_driver/served_driver.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

unsigned long MountFlagsAt(const AbsolutePath& path) {
  struct statvfs status = {};
  EXPECT_EQ(statvfs(path.c_str(), &status), 0);
  return status.f_flag;
}

class EitherBacking : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "loop") SKIP_WITHOUT_ROOT();
  }

  Sandbox sandbox;
  ServedDriver driver{sandbox, GetParam()};
  AbsolutePath target = sandbox / "target";
  AbsolutePath second = sandbox / "second";
};

INSTANTIATE_TEST_SUITE_P(LoopDriver, EitherBacking, testing::Values("loop", "directory"),
                         [](const auto& one) { return one.param; });

TEST_P(EitherBacking, EveryCallCanBeRepeatedAndNothingIsLeft) {
  for (int twice = 0; twice < 2; ++twice) {
    driver.BringUp("v");
    Must(driver.Publish("v", target));
  }
  EXPECT_EQ(LayersAt(driver.Staging("v")), 1);
  EXPECT_EQ(LayersAt(target), 1);
  EXPECT_THAT(sandbox.LoopDevices(), SizeIs(GetParam() == "loop" ? 1 : 0));
  for (int twice = 0; twice < 2; ++twice) {
    Must(driver.Unpublish("v", target));
    Must(driver.Unstage("v"));
    Must(driver.Detach("v"));
  }
  Must(driver.Delete("v"));
  Must(driver.Delete("v"));
  EXPECT_FALSE(Exists(target));
  EXPECT_THAT(MountsUnder(sandbox.path()), SizeIs(1));
  EXPECT_THAT(sandbox.LoopDevices(), IsEmpty());
  EXPECT_THAT(FilesUnder(sandbox / "state"), ElementsAre("lock"));
}

TEST_P(EitherBacking, DataSurvivesARebootAndAnotherHostCarriesOn) {
  driver.BringUp("v");
  Must(driver.Publish("v", target));
  WriteText(target / "canary", "alive");
  sandbox.Reboot();

  ServedDriver later(sandbox, "", "later.sock");
  EXPECT_THAT(Must(later.List()).entries(0).status().published_node_ids(), IsEmpty());
  EXPECT_THAT(later.Publish("v", target), Answers(grpc::FAILED_PRECONDITION, "not staged"));
  later.BringUp("v");
  Must(later.Publish("v", target));
  EXPECT_EQ(ReadText(target / "canary"), "alive");
}

TEST_P(EitherBacking, HostsThatRaceMountOnce) {
  ServedDriver rival(sandbox, GetParam(), "rival.sock");
  const auto work = [&](ServedDriver& host) {
    EXPECT_TRUE(Eventually([&] {
      return host.Create("v") && host.Attach("v") && host.Stage("v") && host.Publish("v", target);
    }));
  };
  {
    std::vector<std::jthread> callers;
    callers.reserve(8);
    for (int i = 0; i < 8; ++i) callers.emplace_back(work, std::ref(i % 2 == 0 ? driver : rival));
  }
  EXPECT_EQ(LayersAt(driver.Staging("v")), 1);
  EXPECT_EQ(LayersAt(target), 1);
  EXPECT_LE(sandbox.LoopDevices().size(), 1);
}

TEST_P(EitherBacking, ReadOnlyAndMountFlagsApplyPerTarget) {
  driver.Use(Filesystem("", {"noexec", "nosuid"}));
  driver.BringUp("v");
  Must(driver.Publish("v", target, /*read_only=*/true));
  Must(driver.Publish("v", second));
  constexpr unsigned long kAsked = ST_RDONLY | ST_NOEXEC | ST_NOSUID;
  EXPECT_EQ(MountFlagsAt(target) & kAsked, kAsked);
  EXPECT_EQ(MountFlagsAt(second) & kAsked, ST_NOEXEC | ST_NOSUID);
}

TEST_P(EitherBacking, BadMountFlagsLeaveNothingAndAreNotQuoted) {
  Must(driver.Create("v"));
  Must(driver.Attach("v"));
  for (const char* flag : {"password=hunter2", "remount"}) {
    driver.Use(Filesystem("", {flag}));
    const auto staged = driver.Stage("v");
    ASSERT_FALSE(staged);
    EXPECT_THAT(staged.error().message, AllOf(HasSubstr("mount flags"), Not(HasSubstr("hunter2"))));
    EXPECT_EQ(LayersAt(driver.Staging("v")), 0);
  }
}

TEST_P(EitherBacking, AccessModeDecidesOnSecondTargetsAndWriting) {
  struct Row {
    Mode::Mode mode;
    bool shares;
    bool writes;
  };
  for (const Row& row : {Row{Mode::SINGLE_NODE_WRITER, false, true},
                         Row{Mode::SINGLE_NODE_READER_ONLY, false, false},
                         Row{Mode::MULTI_NODE_READER_ONLY, true, false},
                         Row{Mode::MULTI_NODE_SINGLE_WRITER, true, true},
                         Row{Mode::MULTI_NODE_MULTI_WRITER, true, true},
                         Row{Mode::SINGLE_NODE_SINGLE_WRITER, false, true},
                         Row{Mode::SINGLE_NODE_MULTI_WRITER, true, true}}) {
    SCOPED_TRACE(Mode::Mode_Name(row.mode));
    driver.Use(WithMode(row.mode));
    driver.BringUp("v");
    Must(driver.Publish("v", target));
    EXPECT_EQ((MountFlagsAt(target) & ST_RDONLY) == 0, row.writes);
    const auto shared = driver.Publish("v", second);
    EXPECT_EQ(shared ? grpc::OK : shared.error().grpc_status,
              row.shares ? grpc::OK : grpc::FAILED_PRECONDITION);
    Must(driver.Unpublish("v", second));
    Must(driver.Unpublish("v", target));
    Must(driver.Unstage("v"));
  }
}

TEST_P(EitherBacking, IncompatibleRepeatsAlreadyExist) {
  driver.BringUp("v");
  Must(driver.Publish("v", target));
  EXPECT_THAT(driver.Publish("v", target, true), Answers(grpc::ALREADY_EXISTS, "published"));
  EXPECT_THAT(driver.Create("v", 32 * kMebibyte), Answers(grpc::ALREADY_EXISTS, "16 MiB"));
  driver.Use(RawBlock());
  EXPECT_THAT(driver.Stage("v"), Answers(grpc::ALREADY_EXISTS, "staged"));
}

TEST_P(EitherBacking, GivesTheFilesToTheMountGroup) {
  SKIP_WITHOUT_ROOT();
  driver.BringUp("v");
  WriteText(driver.Staging("v") / "dir/file", "");
  v1::VolumeCapability capability = Filesystem();
  capability.mutable_mount()->set_volume_mount_group("4242");
  driver.Use(capability);
  Must(driver.Publish("v", target));
  struct stat status = {};
  ASSERT_EQ(stat((target / "dir/file").c_str(), &status), 0);
  EXPECT_EQ(status.st_gid, 4242);
}

TEST_P(EitherBacking, LeavesWhatIsNotItsOwn) {
  driver.BringUp("v");
  WriteText(target / "mine", "kept");
  EXPECT_THAT(driver.Publish("v", target), Answers(grpc::FAILED_PRECONDITION, "not an empty"));
  Must(driver.Unpublish("v", target));
  EXPECT_EQ(ReadText(target / "mine"), "kept");

  driver.BringUp("other");
  Must(driver.Publish("other", second));
  EXPECT_THAT(driver.Publish("v", second), Answers(grpc::FAILED_PRECONDITION, "something else"));
  Must(driver.Unpublish("v", second));
  EXPECT_EQ(LayersAt(second), 1);

  MountTmpfs(second);
  EXPECT_THAT(driver.Unpublish("other", second), Answers(grpc::FAILED_PRECONDITION, "covers"));
  EXPECT_EQ(LayersAt(second), 2);
}

TEST_P(EitherBacking, RefusesToDetachOrDeleteWhileInUse) {
  driver.BringUp("v");
  BindMount(driver.Staging("v"), second);
  Must(driver.Unstage("v"));
  EXPECT_THAT(driver.Detach("v"), Answers(grpc::FAILED_PRECONDITION, second.str()));
  EXPECT_THAT(driver.Delete("v"), Answers(grpc::FAILED_PRECONDITION, second.str()));
  Unmount(second);
  EXPECT_THAT(driver.Delete("v"), Answers(grpc::FAILED_PRECONDITION, "attached"));
}

TEST_P(EitherBacking, TeardownNeedsNeitherRoomNorADescription) {
  MountTmpfs(sandbox / "state", "size=8m");
  driver.BringUp("v", 4 * kMebibyte);
  Must(driver.Publish("v", target));
  WriteText(driver.Files("v") / "volume.json", "{\"format\":1,");
  EXPECT_THAT(SystemDisk().Write(sandbox / "state/filler", std::string(8 * kMebibyte, 'x'), {0600}),
              FailsWith(ErrorCode::kFailed, "No space"));
  EXPECT_THAT(driver.Create("more"),
              testing::AnyOf(Answers(grpc::RESOURCE_EXHAUSTED, "No space"),
                             Answers(grpc::OUT_OF_RANGE, "has room for 0 B")));
  EXPECT_TRUE(Must(driver.List()).entries(0).status().volume_condition().abnormal());
  Must(driver.Unpublish("v", target));
  Must(driver.Unstage("v"));
  Must(driver.Detach("v"));
  Must(driver.Delete("v"));
  EXPECT_THAT(FilesUnder(sandbox / "state"), ElementsAre("filler", "lock"));
}

TEST_P(EitherBacking, StatsFollowTheFilesystem) {
  driver.BringUp("v");
  Must(driver.Publish("v", target));
  const auto before = Must(driver.Stats("v", target));
  WriteText(target / "file", std::string(kMebibyte, 'x'));
  const auto after = Must(driver.Stats("v", driver.Staging("v")));
  EXPECT_GE(after.usage(0).used() - before.usage(0).used(), kMebibyte);
  EXPECT_EQ(after.usage(1).used() - before.usage(1).used(), 1);
  EXPECT_FALSE(after.volume_condition().abnormal());
  EXPECT_THAT(driver.Stats("v", sandbox.path()), Answers(grpc::NOT_FOUND, "neither staged"));
}

}  // namespace
}  // namespace csi_shim::test
