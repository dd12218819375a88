// From a pod to its mounts, and back.
#include <sys/stat.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "kube/cluster_test.h"
#include "kube/wire.h"

namespace csi_shim::test {
namespace {

using testing::Pair;

class Pods : public ClusterTest {
 protected:
  void CheckRequestsToDriver(ClusterHost& host) {
    for (const std::string use : {"stage", "publish"}) {
      cluster().Create(
          "/api/v1/namespaces/default/secrets",
          fmt::format("{{metadata: {{name: {0}}}, stringData: {{key: {0}-hunter2}}}}", use));
    }
    cluster().AddVolume("full", "mountOptions: [noatime],",
                        "fsType: ext4, volumeAttributes: {tier: gold}, nodeStageSecretRef: "
                        "{namespace: default, name: stage}, nodePublishSecretRef: {namespace: "
                        "default, name: publish},");
    const Json pod =
        cluster().AddPodWith("web", host, "{name: a, persistentVolumeClaim: {claimName: full}}",
                             "securityContext: {fsGroup: 0},");
    cluster().AwaitPublished(host, pod, "full");

    const DriverCall stage = host.driver().Calls(Rpc::kStage).at(0);
    EXPECT_EQ(stage.fs_type, "ext4");
    EXPECT_THAT(stage.mount_flags, ElementsAre("noatime"));
    EXPECT_THAT(stage.context, ElementsAre(Pair("tier", "gold")));
    EXPECT_THAT(stage.secrets, ElementsAre(Pair("key", "stage-hunter2")));
    EXPECT_THAT(stage.publish_context, ElementsAre(Pair(StandInAttacher::kContextKey, "id-a")));
    const DriverCall publish = host.driver().Calls(Rpc::kPublish).at(0);
    EXPECT_THAT(publish.secrets, ElementsAre(Pair("key", "publish-hunter2")));
    EXPECT_THAT(publish.context, Contains(Pair("csi.storage.k8s.io/pod.name", "web")));
    EXPECT_THAT(cluster().InUse(host), ElementsAre("full"));
    EXPECT_THAT(RunToEnd({"grep", "-r", "hunter2", host.layout().Own().str()}), Exits(1));
    EXPECT_TRUE(Eventually([&] {
      struct stat status = {};
      return stat(host.TargetOf(pod, "full").c_str(), &status) == 0 &&
             (status.st_mode & S_ISGID) != 0;
    }));
  }

  void CheckPassedOverGroupIsReported(ClusterHost& host) {
    cluster().AddVolume("typeless");
    const Json passed_over = cluster().AddPodWith(
        "passed-over", host, "{name: a, persistentVolumeClaim: {claimName: typeless}}",
        "securityContext: {fsGroup: 0},");
    EXPECT_TRUE(Eventually([&] {
      return cluster().EventsOf(passed_over).find("fsGroup is passed over") != std::string::npos;
    }));
    cluster().Delete(PodPath("passed-over"));
    cluster().AwaitDetached("typeless");
  }

  void CheckRawBlock(ClusterHost& host) {
    cluster().AddVolume("raw", "volumeMode: Block,");
    const Json pod = cluster().AddPod("database", host, "raw");
    const AbsolutePath device = host.layout().Pods() / kube::TextAt(pod, "metadata.uid") /
                                "volumeDevices/kubernetes.io~csi/raw";
    ASSERT_TRUE(cluster().EventuallyFor(pod, [&] { return LayersAt(device) == 1; }));
    const DriverCall stage = host.driver().Calls(Rpc::kStage).back();
    EXPECT_TRUE(stage.block);
    EXPECT_EQ(stage.staging_path, host.StagingOf("raw").str());
  }

  void CheckDeletionWaitsForUnpublishOnly(ClusterHost& host) {
    const Barrier unpublish;
    const Barrier unstage;
    host.driver().Next(Rpc::kUnpublish, WaitAt(unpublish));
    host.driver().Next(Rpc::kUnstage, WaitAt(unstage));
    cluster().Delete(PodPath("web"), /*grace_seconds=*/3600);
    unpublish.AwaitArrivals();
    EXPECT_TRUE(cluster().Has(PodPath("web")));
    unpublish.Open();
    EXPECT_TRUE(PodGoes("web"));
    unstage.AwaitArrivals();
    EXPECT_THAT(cluster().InUse(host), ElementsAre("full", "raw"));
    unstage.Open();
    cluster().AwaitDetached("full");
  }

  void CheckUnsupportedIsReported(ClusterHost& host) {
    cluster().AddVolume("good");
    const Json pod = cluster().AddPodWith(
        "mixed", host,
        "{name: a, csi: {driver: x}}, {name: b, emptyDir: {}}, {name: c, projected: {sources: "
        "[{serviceAccountToken: {path: t}}]}}, {name: d, persistentVolumeClaim: {claimName: good}}",
        "serviceAccountName: someone,");
    cluster().AwaitPublished(host, pod, "good");
    EXPECT_TRUE(cluster().GetsEvent(pod, "UnsupportedVolume: volume a: inline CSI volumes"));
    EXPECT_TRUE(cluster().GetsEvent(pod, "UnsupportedVolume: volume b: emptyDir volumes"));
    EXPECT_TRUE(cluster().GetsEvent(pod, "UnsupportedVolume: volume c: service account tokens"));
  }

  void CheckFailuresAreReportedAndRetried(ClusterHost& host) {
    const Json pod = cluster().AddPod("early", host, "late");
    EXPECT_TRUE(cluster().GetsEvent(pod, "FailedMount: volume data: reading the claim late"));
    host.driver().Always(Rpc::kStage, Fail(Code::kInternal, "the disk is on fire"), "late");
    cluster().AddVolume("late");
    EXPECT_TRUE(cluster().GetsEvent(pod, "the disk is on fire"));
    host.driver().Always(Rpc::kStage, Act(), "late");
    cluster().AwaitPublished(host, pod, "late");

    cluster().AddVolume("far",
                        "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: "
                        "[{key: kubernetes.io/hostname, operator: In, values: [b]}]}]}},");
    EXPECT_TRUE(cluster().GetsEvent(cluster().AddPod("near", host, "far"), "node affinity"));
    EXPECT_THAT(host.driver().Changes("far"), IsEmpty());
  }

  void CheckDirectAttachmentIsRefused(ClusterHost& host) {
    const auto shim = [&](const char* command) {
      return RunToEnd(
          ShimWords(host.layout().root(), {command, "--driver", kClusterDriver, "direct"}));
    };
    ASSERT_THAT(shim("attach"), Exits(0));
    cluster().AddVolume("direct");
    const Json pod = cluster().AddPod("second", host, "direct");
    EXPECT_TRUE(cluster().GetsEvent(pod, "without the cluster"));
    cluster().Delete(PodPath("second"));
    EXPECT_THAT(shim("detach"), Exits(0));
  }

  void CheckOldNameIsANewPod(ClusterHost& host) {
    cluster().AddVolume("shared");
    const Json old_pod = cluster().AddPod("same", host, "shared");
    cluster().AwaitPublished(host, old_pod, "shared");
    host.Kill();
    cluster().Delete(PodPath("same"));
    const Json new_pod = cluster().AddPod("same", host, "shared");
    host.Restart();
    cluster().AwaitPublished(host, new_pod, "shared");
    EXPECT_TRUE(Eventually(
        [&] { return !Exists(host.layout().Pods() / kube::TextAt(old_pod, "metadata.uid")); }));
    EXPECT_EQ(ReadText(host.TargetOf(new_pod, "shared") / kCanary), "shared");
  }
};

TEST_F(Pods, GetAttachedVolumesAsFromAKubeletAndGiveThemBack) {
  cluster().StartAttaching();
  AddCsiDriver("podInfoOnMount: true");
  ClusterHost& host = cluster().Join("a");
  CheckRequestsToDriver(host);
  CheckPassedOverGroupIsReported(host);
  CheckRawBlock(host);
  CheckDeletionWaitsForUnpublishOnly(host);

  // With all three gone, and a restart, only the records can say what to undo.
  host.Kill();
  cluster().Delete("/api/v1/persistentvolumes/raw");
  cluster().Delete("/api/v1/namespaces/default/persistentvolumeclaims/raw");
  cluster().Delete(PodPath("database"));
  host.Restart();
  cluster().AwaitDetached("raw");
  EXPECT_THAT(cluster().InUse(host), IsEmpty());
  EXPECT_THAT(MountsUnder(host.layout().root()), IsEmpty());
  EXPECT_TRUE(Eventually([&] { return std::filesystem::is_empty(host.layout().Pods().str()); }));
  EXPECT_EQ(host.driver().Count(Rpc::kAttach) + host.driver().Count(Rpc::kDetach), 0);
  CheckDirectAttachmentIsRefused(host);
}

TEST_F(Pods, NeedNoControllerIfTheDriverDoesNotAttachAndHearOfEveryProblem) {
  AddCsiDriver("attachRequired: false");
  ClusterHost& host = cluster().Join("a");
  CheckUnsupportedIsReported(host);
  CheckFailuresAreReportedAndRetried(host);
  CheckOldNameIsANewPod(host);
  EXPECT_THAT(cluster().InUse(host), IsEmpty());
}

// The test plays the controller, to hold still the moments that matter.
TEST_F(Pods, AreStagedOnlyWhileTheNodeSaysThatTheVolumeIsAttached) {
  ClusterHost& host = cluster().Join("a", {"--verify-period", "200ms"});
  const VolumeId volume = {kClusterDriver, "disk"};
  const std::string name = kube::AttachmentName(volume, "a");
  const std::string attachment = kube::PathOf(kube::kStorageApi, "volumeattachments", name);
  const auto set_attached = [&](const std::string& handle) {
    cluster().Patch(NodePath(host) + "/status",
                    fmt::format(R"({{"status": {{"volumesAttached": [{{"name": "{}"}}]}}}})",
                                UniqueName({kClusterDriver, handle})));
  };
  cluster().AddVolume("disk");
  cluster().Create(
      kube::PathOf(kube::kStorageApi, "volumeattachments"),
      fmt::format("{{metadata: {{name: {}}}, spec: {{attacher: {}, nodeName: a, source: "
                  "{{persistentVolumeName: disk}}}}}}",
                  name, kClusterDriver));
  cluster().Patch(attachment + "/status", R"({"status": {"attached": true}})");

  cluster().AddPod("impatient", host, "disk");
  ASSERT_TRUE(Eventually([&] { return cluster().InUse(host) == Words{"disk"}; }));
  cluster().Delete(PodPath("impatient"));
  ASSERT_TRUE(Eventually([&] { return cluster().InUse(host).empty(); }));
  EXPECT_THAT(host.driver().Changes(), IsEmpty());

  const Json pod = cluster().AddPod("patient", host, "disk");
  set_attached("disk");
  cluster().AwaitPublished(host, pod, "disk");
  cluster().Patch(NodePath(host) + "/status", R"({"status": {"volumesInUse": null}})");
  EXPECT_TRUE(Eventually([&] { return cluster().InUse(host) == Words{"disk"}; }));

  // A detach is forced, and the mounts are lost.
  host.Kill();
  set_attached("another");
  for (const AbsolutePath& path : {host.TargetOf(pod, "disk"), host.StagingOf("disk")})
    Unmount(path);
  host.Restart();
  EXPECT_TRUE(cluster().GetsEvent(pod, "no longer has it attached"));
  EXPECT_EQ(host.driver().Count(Rpc::kStage), 1);
  set_attached("disk");
  cluster().AwaitPublished(host, pod, "disk");

  cluster().Delete(attachment);
  EXPECT_TRUE(cluster().GetsEvent(pod, "VolumeAttachmentLost"));
  EXPECT_THAT(host.MountsOf("disk"), SizeIs(2));
  EXPECT_THAT(cluster().InUse(host), ElementsAre("disk"));
}

}  // namespace
}  // namespace csi_shim::test
