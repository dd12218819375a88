// Each incident of docs/doctor.md beside a real kubelet: cause it, run doctor, run its fix as
// printed, and see kubelet recover.
#include <sys/mount.h>

#include <atomic>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/text.h"
#include "fakes/faulty_filesystem.h"
#include "kubelet/real_kubelet.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

class Incident : public RealKubelet {
 protected:
  void SetUp() override {
    RealKubelet::SetUp();
    if (!IsSkipped() && !HasFatalFailure()) AddCsiDriver("attachRequired: false");
  }
};

TEST_F(Incident, ARecordIsLost) {
  RunPod("a");
  WriteText(RecordBeside(host().StagingOf("a")), "");
  FixOnly(Is("error", "record-unreadable", host().StagingOf("a"), "pod default/a"));

  // Once its pod is gone, only the PV knows the handle.
  WriteText(RecordBeside(host().StagingOf("a")), "");
  DeletePod("a");
  ASSERT_TRUE(KubeletLogs("failed to parse volume data file"));
  FixOnly(Is("error", "record-unreadable", host().StagingOf("a"), "the cluster says"), true);
  ExpectRecovered("a");

  const AbsolutePath target = RunPod("b");
  unlink(RecordBeside(target).c_str());
  DeletePod("b");
  ASSERT_TRUE(KubeletLogs("UnmountVolume.NewUnmounter failed"));
  FixOnly(Is("error", "record-missing", target, "pod default/b"));
  ExpectRecovered("b");
}

TEST_F(Incident, SomethingHoldsTheVolume) {
  UnpublishAsRealDriversDo();
  const AbsolutePath target = RunPod("a");
  Background shell({"sh", "-c", R"(cd "$0" && echo ready && exec sleep 600)", target.str()});
  ASSERT_TRUE(Eventually([&] { return !shell.out().empty(); }));
  DeletePod("a");
  ASSERT_TRUE(KubeletLogs("target is busy"));
  EXPECT_THAT(FixOnly(Is("warning", "mount-held", target, "working directory")).interrupts,
              HasSubstr("(sleep)"));
  ExpectRecovered("a");

  RunPod("b");
  BindMount(host().StagingOf("b"), sandbox() / "backup");
  FixOnly(Is("warning", "mount-held", host().StagingOf("b"), "/backup"));
  DeletePod("b");
  ExpectRecovered("b");
}

TEST_F(Incident, APodStaysTerminating) {
  const AbsolutePath target = RunPod("a");
  driver().Next(Rpc::kUnpublish, SucceedWithoutActing());
  DeletePod("a");
  FixOnly(Is("warning", "mount-held", target, "kubelet has stopped the pod"));
  EXPECT_EQ(driver().Calls(Rpc::kUnpublish).back().target_path,
            driver().Calls(Rpc::kPublish).back().target_path);
  EXPECT_EQ(driver().Calls(Rpc::kUnstage).back().staging_path,
            driver().Calls(Rpc::kStage).back().staging_path);
  EXPECT_THAT(driver().Calls(Rpc::kStage).back().staging_path,
              testing::StartsWith(RootAsKubeletHasIt().str()));
  ExpectRecovered("a");
  EXPECT_TRUE(Eventually([&] { return FilesUnder(host().layout().Pods()).empty(); }));
}

TEST_F(Incident, OurUnmountLeavesKubeletWhatItNeeds) {
  const std::string umount =
      fmt::format("csi-shim --root {} --pod-logs {} --ignore-kubelet umount ",
                  host().layout().root(), sandbox() / "logs");
  const AbsolutePath running = RunPod("a");
  EXPECT_THAT(Shell(umount + running.str()), ExitsSaying(0, "the record stays"));
  const Found found = FixOnly(Is("error", "leftover-record", running, "the pod is running"));
  EXPECT_EQ(found.interrupts, "pod default/a");
  ExpectRecovered("a");

  // Kubelet backs off, and will be back for the record.
  const AbsolutePath failing = RunPod("b");
  driver().Always(Rpc::kUnpublish, Fail(Code::kInternal));
  cluster().Delete(PodPath("b"));
  ASSERT_TRUE(KubeletLogs("scripted failure"));
  Unmount(failing);
  EXPECT_THAT(Shell(umount + "--force " + failing.str()), ExitsSaying(3, "needs the record"));
  driver().ClearScripts();
  ExpectRecovered("b");
}

TEST_F(Incident, APodIsOrphaned) {
  const AbsolutePath target = RunPod("a");
  Unmount(target);
  WriteText(target / "orders.db", "precious");
  DeletePod("a");
  ASSERT_TRUE(KubeletLogs("directory not empty"));
  FixOnly(Is("warning", "stray-data", target, "pod default/a"));
  ExpectRecovered("a");
  EXPECT_THAT(FilesUnder(host().layout().root()),
              Contains(testing::MatchesRegex("stray-.*/orders.db")));

  const AbsolutePath record_alone = RunPod("b");
  driver().Next(Rpc::kUnpublish, SucceedWithoutActing());
  const std::size_t calls = driver().Count(Rpc::kUnpublish);
  DeletePod("b");
  ASSERT_TRUE(Eventually([&] { return driver().Count(Rpc::kUnpublish) > calls; }));
  ASSERT_TRUE(Eventually([&] { return !Examine().empty(); }));
  Unmount(record_alone);
  ASSERT_TRUE(KubeletLogs("orphaned pod"));
  ASSERT_TRUE(IsGivenBack(host(), "b"));
  FixOnly(Is("warning", "leftover-record", record_alone));
  ExpectRecovered("b");
}

TEST_F(Incident, KubeletForgetsAStage) {
  RunPod("a");
  driver().Always(Rpc::kUnstage, Fail(Code::kInternal));
  DeletePod("a");
  ASSERT_TRUE(KubeletLogs("scripted failure"));
  StopKubelet();
  driver().ClearScripts();
  StartKubelet();
  FixOnly(Is("warning", "staged-unused", host().StagingOf("a")));
  ExpectRecovered("a");
}

TEST_F(Incident, ARestartEndsATeardownWithNoRecordAndNoMount) {
  const AbsolutePath target = RunPod("a");
  Unmount(target);
  ASSERT_EQ(unlink(RecordBeside(target).c_str()) + rmdir(target.c_str()), 0);
  DeletePod("a");
  ASSERT_TRUE(KubeletLogs("UnmountVolume.NewUnmounter failed"));
  FixOnly(Is("warning", "staged-unused", host().StagingOf("a")));
  EXPECT_TRUE(cluster().Has(PodPath("a")));
  StartKubelet();
  ExpectRecovered("a");
}

TEST_F(Incident, ASecondPodGetsTheBareStagingDirectory) {
  // As with a disk, the staging mount has no peer that an unmount would reach.
  driver().Always(Rpc::kStage, After([](const DriverCall& call) {
                    mount(nullptr, call.staging_path.c_str(), nullptr, MS_PRIVATE, nullptr);
                  }));
  RunPod("a");
  Unmount(host().StagingOf("a"));
  const AbsolutePath second = RunPod("second", "a");
  WriteText(second / "orders.db", "precious");
  const Found found = FixOnly(Is("error", "staging-lost", second, "pod default/second"));
  EXPECT_THAT(found.interrupts, AllOf(HasSubstr("default/a"), HasSubstr("default/second")));
  ASSERT_TRUE(PodGoes("a") && PodGoes("second"));
  std::vector<Found> findings;
  ASSERT_TRUE(Eventually([&] { return (findings = Examine()).size() == 2; }))
      << testing::PrintToString(findings);
  ASSERT_THAT(findings[1], Is("warning", "stray-data", host().StagingOf("a"), "orders.db"));
  EXPECT_THAT(Shell(findings[1].fix), Exits(0));
  ExpectRecovered("a");
}

TEST_F(Incident, TheRegistrarIsDown) {
  const AbsolutePath plugin = host().layout().Plugins() / kClusterDriver / "csi.sock";
  MakeDirectory(plugin.Parent());
  Must(SystemDisk().MakeLink(plugin, driver().socket().str()));
  EXPECT_THAT(Examine(), IsEmpty());
  unlink((host().layout().Registrations() / fmt::format("{}-reg.sock", kClusterDriver)).c_str());
  const std::string csi_node = "/apis/storage.k8s.io/v1/csinodes/" + host().name();
  ASSERT_TRUE(
      Eventually([&] { return kube::ListAt(cluster().Get(csi_node), "spec.drivers").empty(); }));
  cluster().AddVolume("a");
  CreatePod("a", "a");
  ASSERT_TRUE(KubeletLogs("not found in the list of registered CSI drivers"));
  const auto findings = Examine(true);
  ASSERT_THAT(findings,
              ElementsAre(Is("error", "driver-unregistered",
                             host().layout().CsiStaging() / kClusterDriver, "pod default/a")));
  driver().Start();
  AwaitRunning("a");
  EXPECT_THAT(Shell(findings[0].fix), Exits(0));
}

TEST_F(Incident, APodStaysInContainerCreating) {
  driver().Always(Rpc::kPublish, Fail(Code::kInternal));
  cluster().AddVolume("a");
  CreatePod("a", "a");
  cluster().AddVolume("raw", "volumeMode: Block,");
  CreatePod("raw", "raw", /*is_raw=*/true);
  ASSERT_TRUE(KubeletLogs("MountVolume.SetUp failed") &&
              KubeletLogs("MapVolume.MapPodDevice failed"));
  const auto is_info = testing::Each(testing::Field(&Found::severity, "info"));
  EXPECT_THAT(Examine(), AllOf(Not(IsEmpty()), is_info));
  std::vector<Found> findings;
  const auto is_refused = testing::AllOf(
      testing::Field(&Found::kind, "mount-refused"), testing::Field(&Found::severity, "error"),
      testing::Field(&Found::message, HasSubstr("scripted failure")));
  ASSERT_TRUE(Eventually([&] {
    return std::ranges::count_if(findings = Examine(true), testing::Matches(is_refused)) == 2;
  })) << testing::PrintToString(findings);
  for (const Found& found : findings)
    EXPECT_THAT(Shell(found.fix), ExitsSaying(0, "scripted failure"));
  EXPECT_THAT(
      Shell(fmt::format("csi-shim --root {} --ignore-kubelet unstage --path {}",
                        host().layout().root(), host().layout().BlockVolumes() / "staging/raw")),
      Exits(3));
  DeletePod("raw");
  driver().Always(Rpc::kPublish, [](const Turn& turn) { return turn.act(); }, "a");
  AwaitRunning("a");
  DeletePod("a");
  ASSERT_TRUE(PodGoes("raw"));
  ASSERT_TRUE(Eventually([&] { return FilesUnder(host().layout().BlockVolumes()).empty(); }));
  EXPECT_TRUE(IsGivenBack(host(), "a"));
}

TEST_F(Incident, APodWaitsForAStageThatHasDied) {
  cluster().AddVolume("a");
  FaultyFilesystem filesystem(driver().DirectoryOf("a"));
  driver().Always(Rpc::kPublish, Fail(Code::kInvalidArgument));
  CreatePod("a", "a");
  ASSERT_TRUE(KubeletLogs("scripted failure"));
  filesystem.Die();
  Unmount(driver().DirectoryOf("a"));
  const Found found =
      FixOnly(Is("error", "mount-broken", host().StagingOf("a")), /*with_objects=*/true);
  EXPECT_THAT(found.fix, Not(HasSubstr("unstage")));
  driver().ClearScripts();
  ASSERT_TRUE(PodGoes("a") && IsGivenBack(host(), "a"));
  EXPECT_EQ(ReadText(RunPod("again", "a") / kCanary), "a");
}

TEST_F(Incident, PodsComeAndGoWithNoWarning) {
  const char* asked = std::getenv("CHURN_RUNS");
  const int runs = ParseInteger<int>(asked == nullptr ? "" : asked).value_or(10);
  for (const char* name : {"a", "b", "c"}) cluster().AddVolume(name);
  std::atomic<int> lives = 0;
  std::jthread churn([&](std::stop_token stop) {
    for (int round = 0; !stop.stop_requested(); ++round) {
      const auto pod = [](int number) { return fmt::format("pod-{}", number); };
      CreatePod(pod(round), std::string(1, "abc"[round % 3]));
      if (round == 0) continue;
      AwaitRunning(pod(round - 1));
      cluster().Delete(PodPath(pod(round - 1)), round % 2 == 0 ? 0 : 30);
      ++lives;
    }
  });
  for (int run = 0; run < runs || lives < runs / 3; ++run) {
    ASSERT_THAT(Examine(run % 2 == 0), testing::Each(testing::Field(&Found::severity, "info")))
        << "run " << run;
  }
}

TEST_F(RealKubelet, MultiAttach) {
  cluster().StartAttaching();
  const ClusterHost& other = cluster().Join("node-2");
  cluster().AddVolume("a");
  cluster().AwaitPublished(other, cluster().AddPod("old", other, "a"), "a");
  CreatePod("a", "a");
  const Found found =
      FixOnly(Is("warning", "attached-elsewhere", host().layout().CsiStaging() / kClusterDriver,
                 "attached to node-2"),
              true);
  EXPECT_EQ(found.interrupts, "pod default/old");
  AwaitRunning("a");
  EXPECT_THAT(Examine(true), IsEmpty());
  DeletePod("a");
  cluster().AwaitDetached("a");
  ExpectRecovered("a");
}

TEST_F(RealKubelet, AnAttachmentIsLeftBehind) {
  cluster().StartAttaching();
  RunPod("a");
  cluster().AddVolume("idle");
  cluster().Create(
      "/apis/storage.k8s.io/v1/volumeattachments",
      fmt::format("{{metadata: {{name: left}}, spec: {{attacher: {}, nodeName: node-1, "
                  "source: {{persistentVolumeName: idle}}}}}}",
                  kClusterDriver));
  // For a while after any pod has come or gone, a detach may be under way.
  ASSERT_THAT(RunToEnd({"touch", "--date=-1 hour", host().layout().Pods().str()}), Exits(0));
  FixOnly(
      Is("warning", "attachment-unused", host().layout().CsiStaging() / kClusterDriver, "PV idle"),
      true);
  EXPECT_TRUE(Eventually([&] { return Examine(true).empty(); }));
}

TEST_F(ClusterTest, OnANodeOfOursAPodThatWaitsForItsAttachIsNoFault) {
  const ClusterHost& host = cluster().Join("node-1");
  cluster().AddVolume("a");
  const Json pod = cluster().AddPod("a", host, "a");
  std::vector<Found> findings;
  ASSERT_TRUE(Eventually([&] {
    findings = FindingsOf(RunToEnd(ShimWords(host.layout().root(), {"doctor", "--json"})));
    return !findings.empty();
  }));
  ASSERT_THAT(findings, ElementsAre(Is("info", "mount-pending", host.TargetOf(pod, "a"))));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  cluster().StartAttaching();
  cluster().AwaitPublished(host, pod, "a");
}

}  // namespace
}  // namespace csi_shim::test
