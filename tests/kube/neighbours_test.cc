// A host of ours does the rest of the cluster no harm, and says how it fares.
#include <nlohmann/json.hpp>

#include "kube/cluster_test.h"

namespace csi_shim::test {
namespace {

class Neighbours : public ClusterTest {
 protected:
  static constexpr const char* kSets = "/apis/apps/v1/namespaces/default/daemonsets";

  void AddDaemonSet(const std::string& name, const std::string& spec) {
    cluster().Create(kSets,
                     fmt::format("{{metadata: {{name: {0}}}, spec: {{selector: {{matchLabels: "
                                 "{{app: {0}}}}}, template: {{metadata: {{labels: "
                                 "{{app: {0}}}}}, spec: {{{1} tolerations: [{{operator: Exists}}], "
                                 "containers: [{{name: a, image: a}}]}}}}}}}}",
                                 name, spec));
  }

  Json PodsOf(const std::string& set) {
    return cluster().Get("/api/v1/namespaces/default/pods?labelSelector=app%3D" + set)["items"];
  }
  [[nodiscard]] bool EventuallyHasPods(const std::string& set, std::size_t count) {
    return Eventually([&] { return PodsOf(set).size() == count; });
  }

  static ProgramResult Shim(const ClusterHost& host, const Words& words) {
    return RunToEnd(ShimWords(host.layout().root(), words));
  }

  [[nodiscard]] static bool EventuallyIsUp(int value) {
    return Eventually([&] {
      return RunToEnd({"curl", "--silent", "http://127.0.0.1:9808/metrics"})
                 .out.find(fmt::format("\ncsi_shim_cluster_up {}", value)) != std::string::npos;
    });
  }
};

TEST_F(Neighbours, ADaemonSetThatSelectsLinuxLeavesOurNodeAndOneThatCannotIsNamed) {
  cluster().StartController("daemonset-controller");
  ClusterHost& host = cluster().Join("a", {"--resync-period", "1s"});
  AddDaemonSet("proxy", "nodeSelector: {kubernetes.io/os: linux},");
  const StringMap labels = kube::MapAt(cluster().Get(NodePath(host)), "metadata.labels");
  EXPECT_TRUE(labels.contains("node.kubernetes.io/exclude-from-external-load-balancers"));

  // A node's own credentials show it only once it is bound.
  AddDaemonSet("logs", "");
  ASSERT_TRUE(EventuallyHasPods("logs", 1));
  EXPECT_THAT(PodsOf("proxy"), IsEmpty());
  AddDaemonSet("bound", "nodeName: a,");
  EXPECT_TRUE(Logs(host, "rollout of the DaemonSet bound"));
  host.Start(
      ShimWords(host.layout().root(), {"serve", "--kubeconfig", cluster().AdminKubeconfig().str(),
                                       "--node-name", "a", "--register-node"}));
  const Json pod = PodsOf("logs").at(0);
  EXPECT_TRUE(cluster().GetsEvent(pod, "DaemonSetStuck"));
  ASSERT_THAT(
      cluster().Kubectl(
          {"patch", "daemonset", "logs", "-p",
           R"({"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/os":"linux"}}}}})"}),
      Exits(0));
  EXPECT_TRUE(EventuallyHasPods("logs", 0));
}

TEST_F(Neighbours, ADriverThatTheClusterWillNotHaveKeepsNoOtherOut) {
  ClusterHost& host = cluster().AddHost("a");
  ScriptedDriver invalid(sandbox() / "invalid.sock", sandbox() / "storage",
                         {.name = "invalid.example", .topology = {{"example.com/row", "Row 1"}}});
  ScriptedDriver forbidden(
      sandbox() / "forbidden.sock", sandbox() / "storage",
      {.name = "forbidden.example", .topology = {{"node-restriction.kubernetes.io/row", "1"}}});
  for (ScriptedDriver* driver : {&invalid, &forbidden})
    driver->Register(host.layout().Registrations());
  host.Start(host.ServeWords() + Words{"--register-node"});
  cluster().AwaitDriver(host);
  EXPECT_TRUE(Logs(host, "no valid label"));
  EXPECT_TRUE(Logs(host, "the driver forbidden.example: the API server answered 403"));
  EXPECT_FALSE(invalid.IsRegistered());
  const Json drivers = cluster().Get("/apis/storage.k8s.io/v1/csinodes/a")["spec"]["drivers"];
  ASSERT_THAT(drivers, SizeIs(1));
  EXPECT_EQ(drivers[0]["name"], kClusterDriver);
}

TEST_F(Neighbours, ALinkThatIsDownOrForbiddenShowsInTheMetricsAndInDoctor) {
  const Words flags = {"--metrics-address", "127.0.0.1:9808"};
  ClusterHost& host = cluster().Join("a", flags);
  EXPECT_TRUE(EventuallyIsUp(1));
  cluster().StopApiServer();
  EXPECT_TRUE(EventuallyIsUp(0));
  EXPECT_THAT(Shim(host, {"doctor"}), ExitsSaying(1, "cluster-unreachable"));
  cluster().StartApiServer();
  EXPECT_TRUE(Eventually([&] { return Shim(host, {"doctor"}).exit_code == 0; }));

  const AbsolutePath nobody = cluster().IssueKubeconfig("nobody", "/CN=nobody");
  host.Start(ShimWords(host.layout().root(),
                       Words{"serve", "--kubeconfig", nobody.str(), "--node-name", "a"} + flags));
  EXPECT_TRUE(EventuallyIsUp(0));
  EXPECT_THAT(Shim(host, {"doctor"}), ExitsSaying(1, "403"));
}

TEST_F(Neighbours, AWorkloadAndAnOperatorFindAClaimByNameAndCannotPruneIt) {
  AddCsiDriver("attachRequired: false");
  ClusterHost& host = cluster().Join("a");
  cluster().AddVolume("disk");
  const AbsolutePath link = host.layout().ClaimLinks() / "default/disk";
  const Json first = cluster().AddPod("first", host, "disk");
  ASSERT_TRUE(
      cluster().GetsEvent(first, fmt::format("Mounted: the claim default/disk is at {}", link)));
  EXPECT_EQ(ReadText(link / kCanary), "disk");
  const Json second = cluster().AddPod("second", host, "disk");
  ASSERT_TRUE(cluster().GetsEvent(second, "Mounted"));
  cluster().Delete(PodPath("first"));
  ASSERT_TRUE(Eventually([&] { return !Exists(host.TargetOf(first, "disk")); }));
  EXPECT_EQ(ReadText(link / kCanary), "disk");
  for (const char* clue : {"default/second", "second", "default/disk"}) {
    EXPECT_THAT(Shim(host, {"inspect", clue}), ExitsSaying(0, "pod default/second, PV disk"))
        << clue;
  }

  WriteText(sandbox() / "none.yaml", "mounts: []");
  const Words prune = {"apply", (sandbox() / "none.yaml").str(), "--owner", "node/a", "--prune",
                       "--wait"};
  EXPECT_THAT(Shim(host, prune), ExitsSaying(3, "delete their pods"));
  EXPECT_EQ(LayersAt(host.TargetOf(second, "disk")), 1);
  cluster().Delete(PodPath("second"));
  EXPECT_TRUE(IsGivenBack(host, "disk"));
  EXPECT_THAT(FilesUnder(host.layout().ClaimLinks()), IsEmpty());

  cluster().AwaitPublished(host, cluster().AddPod("third", host, "disk"), "disk");
  host.Start(ShimWords(host.layout().root(), {"serve"}));
  ASSERT_TRUE(Logs(host, "serving"));
  EXPECT_THAT(Shim(host, prune), Exits(0));
  EXPECT_THAT(host.MountsOf("disk"), IsEmpty());
}

// The manual's procedure. The test stands in for the provisioner.
TEST_F(Neighbours, AClaimThatWaitsForItsFirstConsumerIsToldTheNode) {
  cluster().StartController("persistentvolume-binder-controller");
  AddCsiDriver("attachRequired: false");
  const ClusterHost& host = cluster().Join("a");
  cluster().Create("/apis/storage.k8s.io/v1/storageclasses",
                   "{metadata: {name: late}, provisioner: scripted.example, volumeBindingMode: "
                   "WaitForFirstConsumer}");
  const std::string claims = "/api/v1/namespaces/default/persistentvolumeclaims";
  const Json claim =
      cluster().Create(claims,
                       "{metadata: {name: data}, spec: {storageClassName: late, accessModes: "
                       "[ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}");
  const Json pod = cluster().AddPod("postgres", host, "data");
  ASSERT_TRUE(cluster().GetsEvent(pod, "annotate it with volume.kubernetes.io/selected-node"));
  const auto is_handed_over = [&] {
    return kube::At(cluster().Get(claims + "/data"), "metadata.annotations")
        .contains("volume.kubernetes.io/storage-provisioner");
  };
  EXPECT_FALSE(is_handed_over());

  ASSERT_THAT(
      cluster().Kubectl({"annotate", "pvc", "data", "volume.kubernetes.io/selected-node=a"}),
      Exits(0));
  ASSERT_TRUE(Eventually(is_handed_over));
  cluster().Create(
      "/api/v1/persistentvolumes",
      fmt::format("{{metadata: {{name: pv}}, spec: {{storageClassName: late, accessModes: "
                  "[ReadWriteOnce], capacity: {{storage: 1Gi}}, csi: {{driver: "
                  "scripted.example, volumeHandle: vol-7}}, claimRef: {{namespace: default, name: "
                  "data, uid: '{}'}}}}}}",
                  kube::TextAt(claim, "metadata.uid")));
  ASSERT_TRUE(cluster().GetsEvent(pod, "Mounted"));
  for (const char* clue : {"data", "pv"})
    EXPECT_THAT(Shim(host, {"inspect", clue}), ExitsSaying(0, "vol-7")) << clue;
}

}  // namespace
}  // namespace csi_shim::test
