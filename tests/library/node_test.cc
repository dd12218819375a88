// The public Node, as a node agent uses it.
#include <future>
#include <mutex>
#include <thread>

#include "library/library_test.h"

namespace csi_shim::test {
namespace {

using enum Rpc;

TEST_F(Library, OpeningWritesNothingAndDialsNobody) {
  const Node node = Open();
  EXPECT_THAT(Must(node.VolumesInUse()).volumes, IsEmpty());
  EXPECT_EQ(Must(node.StagingPath(Id("vol"))), StagingOf("vol").str());
  EXPECT_FALSE(Exists(root()));
  EXPECT_THAT(driver().Journal(), IsEmpty());
}

TEST_F(Library, BadInputIsAnErrorValue) {
  const Node node = Open();
  EXPECT_THAT(node.MountDevice({"../x", "vol"}), FailsWith(ErrorCode::kUsage, "driver name"));
  EXPECT_THAT(node.MountDevice(Id("\xff")), FailsWith(ErrorCode::kUsage, "UTF-8"));
  EXPECT_THAT(node.MountDevice(Id("vol"), {.access_mode = AccessMode()}),
              FailsWith(ErrorCode::kUsage, "access mode"));
  EXPECT_THAT(node.UnmountDevice(Target("a").str()), FailsWith(ErrorCode::kUsage, "staging path"));
  EXPECT_THAT(node.Unmount(std::string("/a\0b", 4)), FailsWith(ErrorCode::kUsage, "NUL"));
  EXPECT_FALSE(Node::Open({.root = ""}));
  EXPECT_FALSE(Exists(root()));
}

TEST_F(Library, AdviceComesAsDataAndNamesNoFlag) {
  const Node node = Open();
  ASSERT_THAT(node.Mount(Id("vol"), Target("a").str(), {.fs_type = "ext4"}), Succeeds());
  const Error conflict = node.Mount(Id("vol"), Target("b").str(), {.fs_type = "xfs"}).error();
  EXPECT_EQ(conflict.remedy->option, "fsType");
  const Error in_use = node.Detach(Id("vol")).error();
  EXPECT_EQ(in_use.remedy->operation, "umount");
  EXPECT_EQ(in_use.remedy->subject, Target("a").str());
  driver().Stop();
  for (const Error& error : {conflict, in_use, node.Unmount(Target("a").str()).error()}) {
    EXPECT_THAT(Describe(error), AllOf(Not(HasSubstr(" --")), Not(HasSubstr("csi-shim "))));
  }
}

TEST_F(Library, TheListenerHearsBetweenTheRecordAndTheDriver) {
  std::mutex mutex;
  Words events;
  const AbsolutePath record = RecordOf("vol");
  const auto note = [&](std::string_view event) {
    const std::lock_guard lock(mutex);
    events.push_back(fmt::format("{} {}", event, Exists(record) ? "with record" : "without"));
  };
  listener().on_in_use = [&](const VolumeId& volume) {
    note(volume.handle + " in use");
    return Result<void>();
  };
  listener().on_free = [&](const VolumeId& volume) { note(volume.handle + " free"); };
  for (const Rpc rpc : {kAttach, kStage, kUnstage, kDetach}) {
    driver().Always(
        rpc, Before([&](const DriverCall& call) { note(testing::PrintToString(call.rpc)); }));
  }
  const Node node = Open();

  ASSERT_THAT(node.Mount(Id("vol"), Target("a").str()), Succeeds());
  ASSERT_THAT(node.Unmount(Target("a").str()), Succeeds());
  EXPECT_THAT(events, ElementsAre("ControllerPublishVolume without", "vol in use with record",
                                  "NodeStageVolume with record", "NodeUnstageVolume with record",
                                  "vol free without", "ControllerUnpublishVolume without"));
}

TEST_F(Library, TheListenersErrorAbortsTheStage) {
  listener().on_in_use = [](const VolumeId&) -> Result<void> { return Retry("not reported yet"); };
  EXPECT_THAT(Open().MountDevice(Id("vol")), FailsWith(ErrorCode::kRetry, "not reported yet"));
  EXPECT_THAT(driver().Changes(), IsEmpty());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Library, AVolumeIsFreeAfterAFinalFailureButNotAfterAnUncertainOne) {
  int freed = 0;
  listener().on_free = [&](const VolumeId&) { ++freed; };
  const Node node = Open();
  driver().Next(kStage, Fail(Code::kNotFound));
  EXPECT_EQ(node.MountDevice(Id("vol")).error().grpc_status, static_cast<int>(Code::kNotFound));
  EXPECT_EQ(freed, 1);

  const std::string staging = Must(node.MountDevice(Id("vol")));
  driver().Next(kUnstage, ActThenFail(Code::kInternal));
  EXPECT_THAT(node.UnmountDevice(staging), FailsWith(ErrorCode::kRetry, "INTERNAL"));
  EXPECT_EQ(freed, 1);
  EXPECT_THAT(node.UnmountDevice(staging), Succeeds());
  EXPECT_EQ(freed, 2);
}

TEST_F(Library, TheSecretsCallbackIsAskedForEachUse) {
  bool is_sealed = true;
  const Node node =
      Open({.secrets = [&](const VolumeId& volume, SecretsUse use) -> Result<StringMap> {
        if (is_sealed && use == SecretsUse::kPublish) return Retry("the vault is sealed");
        return StringMap{{volume.handle, fmt::format("secret-{}", static_cast<int>(use))}};
      }});
  EXPECT_THAT(node.Mount(Id("vol"), Target("a").str()), FailsWith(ErrorCode::kRetry, "sealed"));
  EXPECT_THAT(driver().Changes(), IsEmpty());

  is_sealed = false;
  ASSERT_THAT(node.Mount(Id("vol"), Target("a").str()), Succeeds());
  driver().Next(kUnpublish, Fail(Code::kInternal, "saw secret-1"));
  EXPECT_THAT(node.Unmount(Target("a").str()), FailsWith(ErrorCode::kRetry, "saw [redacted]"));
  ASSERT_THAT(node.Unmount(Target("a").str()), Succeeds());
  for (const auto& [rpc, secret] : {std::pair(kStage, "secret-0"),
                                    {kPublish, "secret-1"},
                                    {kAttach, "secret-3"},
                                    {kDetach, "secret-3"}}) {
    EXPECT_EQ(driver().Calls(rpc).at(0).secrets, (StringMap{{"vol", secret}}));
  }
}

TEST_F(Library, ADeadlineEndsTheCallAndKeepsTheVolumeInUse) {
  const Node node = Open();
  ASSERT_THAT(node.Attach(Id("vol")), Succeeds());
  driver().Next(kStage, FinishAfterDeadline());
  const Call call = {.deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2)};
  EXPECT_THAT(node.MountDevice(Id("vol"), {}, call), FailsWith(ErrorCode::kRetry, "deadline"));
  driver().AwaitIdle();

  EXPECT_THAT(Must(node.VolumesInUse()).volumes,
              ElementsAre("kubernetes.io/csi/scripted.example^vol"));
  EXPECT_THAT(node.Detach(Id("vol")), FailsWith(ErrorCode::kRefused, "in use"));
  EXPECT_THAT(node.UnmountDevice(Must(node.StagingPath(Id("vol")))), Succeeds());
  EXPECT_THAT(node.Detach(Id("vol")), Succeeds());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Library, CancellingEndsACallAndAWaitForTheLock) {
  const Node node = Open();
  const VolumeId volume = Id("vol");
  const Barrier barrier;
  driver().Next(kStage, WaitAt(barrier));
  const std::stop_source caller;
  auto first =
      std::async([&] { return node.MountDevice(volume, {}, {.stop = caller.get_token()}); });
  barrier.AwaitArrivals();

  const std::stop_source waiter;
  const Call impatient = {.stop = waiter.get_token(),
                          .on_progress = [&](std::string_view) { waiter.request_stop(); }};
  EXPECT_THAT(node.MountDevice(volume, {}, impatient), FailsWith(ErrorCode::kRetry, "cancelled"));
  EXPECT_THAT(node.MountDevice(Id("unrelated")), Succeeds());
  caller.request_stop();
  EXPECT_THAT(first.get(), FailsWith(ErrorCode::kRetry, "NodeStageVolume: cancelled"));
  EXPECT_THAT(Must(node.VolumesInUse()).volumes, SizeIs(2));
}

TEST_F(Library, ThreadsOfSeveralNodesShareVolumesSafely) {
  const std::array nodes = {Open(), Open()};
  const std::array volumes = {Id("x"), Id("y"), Id("z")};
  const auto work = [&](std::size_t worker) {
    const Node& node = nodes.at(worker % nodes.size());
    const AbsolutePath target = Target(std::to_string(worker));
    for (std::size_t round = 0; round < 6; ++round) {
      const VolumeId& volume = volumes.at((worker + round) % volumes.size());
      ASSERT_THAT(node.Mount(volume, target.str()), Succeeds());
      EXPECT_EQ(ReadText(target / kCanary), volume.handle);
      EXPECT_THAT(Must(node.VolumesInUse()).volumes, Contains(UniqueName(volume)));
      ASSERT_THAT(node.Unmount(target.str()), Succeeds());
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (std::size_t worker = 0; worker < 8; ++worker) threads.emplace_back(work, worker);
  threads.clear();

  EXPECT_THAT(driver().Overlaps(), IsEmpty());
  EXPECT_EQ(driver().Count(kStage), driver().Count(kUnstage));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Library, MountsOutliveTheNodeAndTheCommandIsItsPeer) {
  ASSERT_THAT(Open().Mount(Id("vol"), Target("a").str(), {}, {.context = {{"pod", "web-0"}}}),
              Succeeds());
  EXPECT_EQ(driver().Calls(kPublish).at(0).context, (StringMap{{"pod", "web-0"}}));
  EXPECT_EQ(ReadText(Target("a") / kCanary), "vol");
  EXPECT_THAT(Shim({"umount", Target("a").str()}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Library, ANodeCarriesOnAfterItsDriverRestarts) {
  const Node node = Open();
  const std::string staging = Must(node.MountDevice(Id("vol")));
  driver().Stop();
  EXPECT_THAT(node.UnmountDevice(staging), FailsWith(ErrorCode::kRetry, driver().socket().str()));
  driver().Start();
  EXPECT_THAT(node.UnmountDevice(staging), Succeeds());
}

TEST_F(Library, CopiesAndProtectsVolumes) {
  StartDriver({.copies = true, .snapshot_calls_until_ready = 1, .handle_prefix = "id-"});
  const Node node = Open();
  const SnapshotInfo taken = Must(node.CreateSnapshot(Id("vol"), "before"));
  EXPECT_TRUE(taken.is_ready);
  EXPECT_EQ(Must(node.ListSnapshots()).at(0).handle, "id-before");
  EXPECT_THAT(node.Restore(driver().name(), "before", "restore"), Succeeds());
  EXPECT_THAT(node.Clone(Id("vol"), "clone"), Succeeds());
  EXPECT_EQ(driver().Calls(kCreate).at(0).source, "id-before");
  EXPECT_EQ(driver().Calls(kCreate).at(1).source, "vol");
  EXPECT_THAT(node.DeleteSnapshot(driver().name(), taken.handle), Succeeds());
  EXPECT_THAT(Must(node.ListSnapshots()), IsEmpty());
  EXPECT_THAT(node.Protect(Id("id-clone")), Succeeds());
  EXPECT_THAT(node.Delete(Id("id-clone")), FailsWith(ErrorCode::kRefused, "protected"));
}

}  // namespace
}  // namespace csi_shim::test
