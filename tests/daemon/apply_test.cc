// What the daemon accepts, and what it then does.
#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "daemon_rig/daemon_test.h"

namespace csi_shim::test {
namespace {

class Applying : public DaemonTest {
 protected:
  void SetUp() override { StartDaemon(); }

  std::string Entry(const std::string& volume, std::string_view target,
                    std::string_view more = "") {
    return fmt::format("  - {{driver: {}, endpoint: '{}', volume: {}, target: {}{}}}\n",
                       driver().name(), driver().endpoint(), volume, Target(target), more);
  }

  ProgramResult ApplyFile(const std::string& entries, const Words& options = {"--wait"}) {
    const AbsolutePath file = sandbox() / "mounts.yaml";
    WriteText(file, entries.empty() ? "mounts: []\n" : "mounts:\n" + entries);
    return Shim(Words{"apply", file.str()} + options);
  }
};

TEST_F(Applying, TakesAVolumeThroughItsLifeInSixCalls) {
  ASSERT_THAT(ApplyFile(Entry("v", "a")), Exits(0));
  EXPECT_EQ(ReadText(Target("a") / kCanary), "v");
  EXPECT_EQ(Listed("v")["targets"][0]["owner"], "default");
  EXPECT_THAT(Must(Api().VolumesInUse({})).volumes,
              ElementsAre("kubernetes.io/csi/scripted.example^v"));

  ASSERT_THAT(ApplyFile(Entry("v", "a")), Exits(0));
  ASSERT_THAT(ApplyFile("", {"--wait", "--prune"}), Exits(0));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kPublish,
                                              Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach));
  EXPECT_THAT(Leftovers(), IsEmpty());
  EXPECT_THAT(FilesUnder(layout().Wanted()), IsEmpty());
}

TEST_F(Applying, RefusesWholeASetThatDropsAMount) {
  ASSERT_THAT(ApplyFile(Entry("v", "a") + Entry("w", "b")), Exits(0));
  EXPECT_THAT(ApplyFile(Entry("v", "a") + Entry("x", "c")), ExitsSaying(3, Target("b").str()));
  EXPECT_THAT(ApplyFile(Entry("v", "a") + Entry("x", "b")), ExitsSaying(3, "another volume"));
  EXPECT_THAT(ApplyFile(Entry("v", "a") + Entry("w", "b", ", readOnly: true")),
              ExitsSaying(3, "--prune"));
  EXPECT_EQ(ReadText(Target("b") / kCanary), "w");
  EXPECT_TRUE(Listed("x").is_null());
  EXPECT_EQ(driver().Count(Rpc::kUnpublish), 0);
}

TEST_F(Applying, ReplacesAMountWhenPruning) {
  ASSERT_THAT(ApplyFile(Entry("v", "a") + Entry("w", "b")), Exits(0));
  ASSERT_THAT(ApplyFile(Entry("w", "a") + Entry("v", "b", ", fsType: xfs"), {"--wait", "--prune"}),
              Exits(0));
  EXPECT_EQ(ReadText(Target("a") / kCanary), "w");
  EXPECT_EQ(ReadText(Target("b") / kCanary), "v");

  ASSERT_THAT(ApplyFile(Entry("w", "a", ", readOnly: true"), {"--wait", "--prune"}), Exits(0));
  EXPECT_TRUE(driver().Calls(Rpc::kPublish).back().read_only);
  EXPECT_EQ(LayersAt(Target("a")), 1);
}

TEST_F(Applying, KeepsOwnersApart) {
  ASSERT_THAT(ApplyFile(Entry("v", "a"), {"--wait", "--owner", "db"}), Exits(0));
  ASSERT_THAT(ShimOnDriver({"mount", "v", Target("m").str()}), Exits(0));

  EXPECT_THAT(ApplyFile(Entry("w", "a")), ExitsSaying(3, "\"db\""));
  EXPECT_THAT(ApplyFile(Entry("v", "m")), ExitsSaying(3, "\"manual\""));
  EXPECT_THAT(ApplyFile(Entry("w", "a/inner")), ExitsSaying(3, "inside"));
  EXPECT_THAT(ApplyFile("", {"--owner", "manual"}), Exits(2));
  EXPECT_THAT(Shim({"umount", "--force", Target("a").str()}), ExitsSaying(3, "\"db\""));
  EXPECT_THAT(Api().Unmount("default", Target("a"), Duration(0), {}),
              FailsWith(ErrorCode::kRefused, "db"));

  ASSERT_THAT(ApplyFile("", {"--wait", "--prune", "--owner", "db"}), Exits(0));
  EXPECT_EQ(ReadText(Target("m") / kCanary), "v");
  EXPECT_EQ(driver().Count(Rpc::kUnstage), 0);
  ASSERT_THAT(Shim({"umount", Target("m").str()}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Applying, LeavesAnExplicitStageAlone) {
  ASSERT_THAT(ShimOnDriver({"stage", "v"}), Exits(0));
  ApplyAndWait({Want("v", "a")});
  ApplyAndWait({});
  EXPECT_EQ(driver().Count(Rpc::kUnstage), 0);
  EXPECT_EQ(LayersAt(StagingOf("v")), 1);
}

TEST_F(Applying, MountsAndUnmountsOneAtATime) {
  const Duration wait = std::chrono::minutes(1);
  EXPECT_THAT(Must(Api().Mount(Want("v", "a"), wait, {})), IsEmpty());
  EXPECT_EQ(ReadText(Target("a") / kCanary), "v");
  EXPECT_THAT(Api().Mount(Want("w", "a"), wait, {}), FailsWith(ErrorCode::kRefused, "withdraw"));
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(Must(Api().Unmount("default", Target("a"), wait, {})), IsEmpty());
  }
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Applying, GoesOnAfterItsClientIsKilled) {
  const Barrier staging;
  driver().Next(Rpc::kStage, WaitAt(staging));
  WriteText(sandbox() / "m.yaml", "mounts:\n" + Entry("v", "a"));
  Background client(OnRoot({"apply", "--wait", (sandbox() / "m.yaml").str()}));
  staging.AwaitArrivals();
  client.Stop(SIGKILL);
  staging.Open();
  EXPECT_TRUE(Eventually([&] { return LayersAt(Target("a")) == 1; }));
}

TEST_F(Applying, ShowsTheLastErrorAndTheNextAttemptWithoutSecrets) {
  WriteText(sandbox() / "s.env", "password=hunter2-secret\n");
  // The daemon may try the first request again at any moment, so that one must never work.
  driver().Always(Rpc::kStage, [](const Turn& turn) {
    return turn.call.fs_type == "xfs" ? turn.act()
                                      : Reply{Code::kInternal, "no disk for hunter2-secret"};
  });
  const std::string entry = Entry("v", "a", ", secrets: s.env");
  EXPECT_THAT(ApplyFile(entry, {}), Exits(0));
  ASSERT_TRUE(EventuallySays("v", "no disk for [redacted]"));

  EXPECT_THAT(Listed("v")["lastError"].get<std::string>(), HasSubstr("no disk"));
  EXPECT_TRUE(Listed("v")["nextAttempt"].is_string());
  EXPECT_THAT(Shim({"list"}), ExitsSaying(0, "next attempt at"));
  EXPECT_THAT(Shim({"inspect", "v"}), ExitsSaying(0, "no disk"));
  EXPECT_THAT(ApplyFile(entry, {"--wait", "--timeout", "2s"}), ExitsSaying(4, "no disk"));
  EXPECT_THAT(daemon().err(), AllOf(HasSubstr("no disk"), Not(HasSubstr("hunter2"))));

  // A request that has never worked can be corrected without --prune.
  ASSERT_THAT(ApplyFile(Entry("v", "a", ", fsType: xfs")), Exits(0));
  EXPECT_EQ(driver().Calls(Rpc::kStage).back().fs_type, "xfs");
  EXPECT_TRUE(Listed("v")["lastError"].is_null());
}

TEST_F(Applying, KeepsTheAttachmentWhileAStageFails) {
  for (const Code code : {Code::kInternal, Code::kNotFound}) driver().Next(Rpc::kStage, Fail(code));
  driver().Next(Rpc::kStage, Fail(Code::kNotFound), "w");
  driver().Next(Rpc::kPublish, Fail(Code::kInternal), "w");
  ApplyAndWait({Want("v", "a")});
  EXPECT_THAT(driver().Changes("v"),
              ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kStage, Rpc::kStage, Rpc::kPublish));
  ApplyAndWait({Want("v", "a"), Want("w", "b")});
  EXPECT_THAT(driver().Changes("w"),
              ElementsAre(Rpc::kAttach, Rpc::kStage, Rpc::kStage, Rpc::kPublish, Rpc::kPublish));
}

TEST_F(Applying, AStageThatIsTurnedDownIsNoUseAndGetsNoReverseCall) {
  driver().Always(Rpc::kStage, Fail(Code::kNotFound, "no such disk"));
  Apply({Want("v", "a")});
  ASSERT_TRUE(EventuallySays("v", "no such disk"));
  EXPECT_TRUE(Eventually([&] { return !Find("v")->report.in_use; }));
  ApplyAndWait({});
  EXPECT_EQ(driver().Count(Rpc::kUnstage) + driver().Count(Rpc::kUnpublish), 0);
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Applying, EachPendingTargetHasItsOwnReason) {
  driver().Always(Rpc::kPublish, [](const Turn& turn) {
    return Reply{Code::kInvalidArgument, "not at " + turn.call.target_path};
  });
  const std::vector<DesiredMount> mounts = {Want("v", "a"), Want("v", "b")};
  Apply(mounts);
  ASSERT_TRUE(EventuallySays("v", "not at"));
  EXPECT_TRUE(Eventually([&] {
    const auto pending = Must(Api().Apply("default", mounts, false, Duration(0), {}));
    return pending.size() == 2 && std::ranges::all_of(pending, [](const PendingChange& change) {
             return change.reason.ends_with("not at " + change.target);
           });
  }));
}

TEST_F(Applying, AWaitForAMountThatIsWithdrawnFails) {
  const Barrier staging;
  driver().Next(Rpc::kStage, WaitAt(staging));
  WriteText(sandbox() / "m.yaml", "mounts:\n" + Entry("v", "a"));
  Background client(OnRoot({"apply", "--wait", (sandbox() / "m.yaml").str()}));
  staging.AwaitArrivals();
  Apply({});
  EXPECT_THAT(client.Finish(), ExitsSaying(3, "a later request withdrew"));
}

TEST_F(Applying, OneStuckVolumeOrDriverStallsOnlyItself) {
  DaemonTest::StopDaemon(SIGTERM);
  StartDaemon({"--max-calls-per-driver", "2"});
  ScriptedDriver other(sandbox() / "other.sock", sandbox() / "other", {.name = "other.example"});
  const Barrier never;
  other.Always(Rpc::kStage, WaitAt(never));
  driver().Always(Rpc::kStage, WaitAt(never), "stuck");
  std::vector<DesiredMount> mounts = {Want("stuck", "stuck")};
  for (const char* name : {"x", "y", "z"}) {
    mounts.push_back({{{other.name(), name}, Target(name)}, {other.endpoint()}, "default"});
  }
  Apply(mounts);
  never.AwaitArrivals(3);

  EXPECT_THAT(Must(Api().Mount(Want("v", "a"), std::chrono::minutes(1), {})), IsEmpty());
  EXPECT_EQ(other.Count(Rpc::kStage), 2);
}

TEST_F(Applying, ForceReleasesAWithdrawnMountWhoseDriverIsGone) {
  ApplyAndWait({Want("v", "a")});
  driver().Stop();
  Unmount(Target("a"));
  Unmount(StagingOf("v"));
  Apply({});
  ASSERT_THAT(Shim({"umount", "--force", Target("a").str()}), Exits(0));
  ApplyAndWait({});
  EXPECT_THAT(VolumesInUse(), IsEmpty());
}

TEST_F(Applying, NeedsADaemon) {
  StopDaemon(SIGKILL);
  EXPECT_THAT(ApplyFile(Entry("v", "a")), ExitsSaying(4, "csi-shim serve"));
  EXPECT_THAT(Shim({"watch"}), Exits(4));
  EXPECT_THAT(ApplyFile("  - drvier: x\n"), ExitsSaying(2, "line 2"));
}

}  // namespace
}  // namespace csi_shim::test
