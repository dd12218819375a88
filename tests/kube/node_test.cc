// The Node, its Lease and its CSINode.
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "kube/cluster_test.h"
#include "kube/driver_publisher.h"

namespace csi_shim::test {
namespace {

using kube::At;
using kube::TextAt;

constexpr const char* kCsiNode = "/apis/storage.k8s.io/v1/csinodes/a";

class Nodes : public ClusterTest {
 protected:
  std::string Annotation(const std::string& key) {
    return kube::MapAt(cluster().Get("/api/v1/nodes/a"), "metadata.annotations")[key];
  }

  std::string Entries() {
    const auto node = cluster().admin().Get(kCsiNode, {});
    return node ? At(*node, "spec.drivers").dump() : "";
  }

  bool IsReady(const ClusterHost& host) {
    const Json conditions = kube::ListAt(cluster().Get(NodePath(host)), "status.conditions");
    return conditions.size() == 1 && TextAt(conditions[0], "status") == "True";
  }

  void ApplyRbacManifest() {
    const std::string text = ReadText(Must(AbsolutePath::Parse(CSI_SHIM_RBAC_MANIFEST)));
    const std::string marked = ReplaceAll(text, "\n---\n", "\f");
    const auto objects = Split(marked, '\f');
    ASSERT_THAT(objects, SizeIs(3));
    const std::string rbac = "/apis/rbac.authorization.k8s.io/v1/";
    cluster().Create("/api/v1/namespaces/kube-system/serviceaccounts", std::string(objects[0]));
    cluster().Create(rbac + "clusterroles", std::string(objects[1]));
    cluster().Create(rbac + "clusterrolebindings", std::string(objects[2]));
  }
};

TEST_F(Nodes, OneOfAnotherAgentIsNeverTakenOverAndItsPodsKeepVolumesUntilTheyEnd) {
  AddCsiDriver("attachRequired: false");
  ClusterHost& host = cluster().AddHost("a");
  host.Start(host.ServeWords());
  ASSERT_TRUE(Logs(host, "create it, or add --register-node"));
  cluster().Create("/api/v1/nodes", "metadata: {name: a}");
  cluster().AwaitDriver(host);
  EXPECT_EQ(Annotation("volumes.kubernetes.io/controller-managed-attach-detach"), "true");

  for (const std::string name : {"deleted", "witness"}) {
    cluster().AddVolume(name);
    cluster().AwaitPublished(host, cluster().AddPod(name, host, name), name);
  }
  cluster().Delete(PodPath("deleted"), /*grace_seconds=*/3600);
  cluster().Patch(PodPath("witness") + "/status", R"({"status": {"phase": "Succeeded"}})");
  EXPECT_TRUE(IsGivenBack(host, "witness"));
  EXPECT_THAT(host.daemon().Stop(SIGTERM), Exits(0));
  EXPECT_THAT(RunToEnd(host.ServeWords() + Words{"--register-node"}),
              ExitsSaying(3, "csi-shim did not create it"));

  // Under a mistyped name it finds no pods, which must not be taken for their end.
  const AbsolutePath admin = sandbox() / "control-plane/admin.kubeconfig";
  host.Start(ShimWords(host.layout().root(), {"serve", "--kubeconfig", admin.str(), "--node-name",
                                              "typo", "--register-node"}));
  ASSERT_TRUE(Eventually([&] { return cluster().Has("/apis/storage.k8s.io/v1/csinodes/typo"); }));
  host.Start(host.ServeWords());
  cluster().AwaitPublished(host, cluster().AddPod("again", host, "witness"), "witness");
  EXPECT_THAT(host.driver().Changes("deleted"), ElementsAre(Rpc::kStage, Rpc::kPublish));

  cluster().Patch(PodPath("deleted") + "/status", R"({"status": {"phase": "Failed"}})");
  EXPECT_TRUE(IsGivenBack(host, "deleted"));
  EXPECT_TRUE(cluster().Has(PodPath("deleted")));
  EXPECT_FALSE(IsReady(host));
}

TEST_F(Nodes, OurOwnIsKeptReadyWithItsDriversOnTheRightsOfTheManifest) {
  ApplyRbacManifest();
  cluster().StartAttaching();
  const AbsolutePath account = sandbox() / "run/secrets/kubernetes.io/serviceaccount";
  WriteText(account / "token", cluster().IssueToken("kube-system", "csi-shim"));
  WriteText(account / "ca.crt", ReadText(cluster().Authority()));
  const AbsolutePath run = AbsolutePath() / "run";
  BindMount(sandbox() / "run", run);
  ClusterHost& host = cluster().AddHost("a");
  host.Start(ShimWords(host.layout().root(), {"serve", "--node-name", "a", "--register-node"}),
             {"KUBERNETES_SERVICE_HOST=127.0.0.1",
              fmt::format("KUBERNETES_SERVICE_PORT={}", ControlPlane::kPort)});
  cluster().AwaitDriver(host);
  EXPECT_THAT(At(cluster().Get(NodePath(host)), "spec.taints").dump(),
              HasSubstr(R"({"effect":"NoSchedule","key":"csi-shim/volumes-only"})"));
  const std::string lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/a";
  ASSERT_TRUE(Eventually([&] { return cluster().Has(lease); }));
  const std::string renewed = TextAt(cluster().Get(lease), "spec.renewTime");

  cluster().Patch(NodePath(host) + "/status",
                  R"({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})");
  EXPECT_TRUE(Eventually([&] { return IsReady(host); }));

  host.driver().Stop();
  EXPECT_TRUE(Eventually([&] { return Entries() == "null" || Entries() == "[]"; }));
  for (int restart = 0; restart < 20; ++restart) host.driver().Start();
  cluster().Delete(NodePath(host));
  EXPECT_TRUE(Eventually([&] {
    return cluster().Has(NodePath(host)) && Entries().find("id-a") != std::string::npos &&
           Annotation("csi.volume.kubernetes.io/nodeid") == R"({"scripted.example":"id-a"})";
  }));

  cluster().AddVolume("disk");
  const std::string claim = "/api/v1/namespaces/default/persistentvolumeclaims/disk";
  cluster().Patch(claim + "/status", R"({"status": {"capacity": {"storage": "1Mi"}}})");
  const Json pod = cluster().AddPodWith(
      "web", host, "{name: a, persistentVolumeClaim: {claimName: disk}}, {name: b, emptyDir: {}}");
  cluster().AwaitPublished(host, pod, "disk");
  EXPECT_TRUE(cluster().GetsEvent(pod, "UnsupportedVolume"));
  EXPECT_TRUE(
      Eventually([&] { return TextAt(cluster().Get(claim), "status.capacity.storage") == "1Gi"; }));
  cluster().Delete(PodPath("web"), /*grace_seconds=*/3600);
  EXPECT_TRUE(PodGoes("web"));
  cluster().AwaitDetached("disk");
  EXPECT_TRUE(Eventually([&] { return TextAt(cluster().Get(lease), "spec.renewTime") > renewed; }));
  Unmount(run);
}

TEST_F(Nodes, PublishedDriversFollowThePresentState) {
  kube::ApiClient api(Must(kube::LoadKubeconfig(
      cluster().IssueKubeconfig("a", "/O=system:nodes/CN=system:node:a").str())));
  const kube::OwnNode node(api, "a", /*registers=*/true);
  Must(node.Establish({}));
  const std::string zone = "topology.kubernetes.io/zone";
  kube::RegisteredDrivers drivers = {{"one", NodeInfo{"first", 5, {{zone, "x"}}}}};
  Must(kube::PublishDrivers(node, drivers, {}));
  const std::string first =
      R"({"allocatable":{"count":5},"name":"one","nodeID":"first","topologyKeys":[")" + zone +
      "\"]}";
  EXPECT_EQ(Entries(), "[" + first + "]");
  const Json before = cluster().Get(kCsiNode);
  Must(kube::PublishDrivers(node, drivers, {}));
  EXPECT_EQ(cluster().Get(kCsiNode), before);

  drivers = {
      {"one", Retry("silent")}, {"clash", NodeInfo{"c", 0, {{zone, "y"}}}}, {"two", NodeInfo{"2"}}};
  EXPECT_THAT(kube::PublishDrivers(node, drivers, {}),
              FailsWith(ErrorCode::kRefused, "label says"));
  EXPECT_THAT(Entries(), AllOf(HasSubstr(first), HasSubstr("two"), Not(HasSubstr("clash"))));

  Must(kube::PublishDrivers(node, {{"one", NodeInfo{"changed"}}}, {}));
  EXPECT_EQ(Entries(), R"([{"name":"one","nodeID":"changed","topologyKeys":null}])");
  EXPECT_EQ(Annotation("csi.volume.kubernetes.io/nodeid"), R"({"one":"changed"})");
  Must(kube::PublishDrivers(node, {}, {}));
  EXPECT_EQ(Annotation("csi.volume.kubernetes.io/nodeid"), "");
  EXPECT_EQ(kube::MapAt(cluster().Get("/api/v1/nodes/a"), "metadata.labels")[zone], "x");
}

TEST(ServeInACluster, RefusesFlagsThatDoNotFitBeforeItChangesAnything) {
  EnterPrivateNetwork();
  const Sandbox sandbox;
  const auto serve = [&](const Words& flags) {
    return RunToEnd(ShimWords(sandbox / "root", Words{"serve"} + flags));
  };
  const std::string missing = (sandbox / "missing").str();
  EXPECT_THAT(serve({"--kubeconfig", missing}), ExitsSaying(2, "needs --node-name"));
  EXPECT_THAT(serve({"--register-node"}), ExitsSaying(2, "needs --node-name"));
  EXPECT_THAT(serve({"--node-name", "a"}), ExitsSaying(2, "name one with --kubeconfig"));
  EXPECT_THAT(serve({"--node-name", "A,b", "--kubeconfig", missing}),
              ExitsSaying(2, "not a Node's name"));
  EXPECT_THAT(serve({"--node-name", "a", "--kubeconfig", missing}), ExitsSaying(2, missing));
  EXPECT_FALSE(Exists(sandbox / "root"));
}

}  // namespace
}  // namespace csi_shim::test
