// An API server that is away, has forgotten our watch, or is too busy for us.
#include <csignal>
#include <nlohmann/json.hpp>

#include "kube/cluster_test.h"

namespace csi_shim::test {
namespace {

using Outage = ClusterTest;

TEST_F(Outage, TearsNothingDownAndLosesNothing) {
  cluster().StartAttaching();
  ClusterHost& host = cluster().Join("a");
  for (const std::string name : {"stays", "leaves", "missed"}) {
    cluster().AddVolume(name);
    cluster().AwaitPublished(host, cluster().AddPod(name, host, name), name);
  }
  const Barrier unstage;
  host.driver().Next(Rpc::kUnstage, WaitAt(unstage), "leaves");
  cluster().Delete(PodPath("leaves"));
  unstage.AwaitArrivals();

  // The daemon sleeps through changes and a restart, after which its version is too old.
  host.daemon().Signal(SIGSTOP);
  cluster().StopApiServer();
  cluster().StartApiServer();
  cluster().Delete(PodPath("missed"));
  cluster().AddVolume("new");
  const Json added = cluster().AddPod("new", host, "new");
  cluster().StopApiServer();
  host.daemon().Signal(SIGCONT);

  unstage.Open();
  EXPECT_TRUE(IsGivenBack(host, "leaves"));
  ASSERT_TRUE(Logs(host, "reporting the volumes in use: the API server at"));
  EXPECT_THAT(host.MountsOf("missed"), SizeIs(2));
  cluster().StartApiServer();
  EXPECT_TRUE(Logs(host, "the watch of /api/v1/pods has expired"));
  cluster().AwaitPublished(host, added, "new");
  cluster().AwaitDetached("leaves");
  cluster().AwaitDetached("missed");

  cluster().StopApiServer();
  host.Restart();
  ASSERT_TRUE(Logs(host, "joining the cluster as a: the API server at"));
  EXPECT_THAT(host.daemon().Stop(SIGTERM), Exits(0));
  EXPECT_THAT(host.driver().Changes("stays"), ElementsAre(Rpc::kStage, Rpc::kPublish));
  EXPECT_THAT(host.MountsOf("stays"), SizeIs(2));
}

TEST_F(Outage, OfSeatsOnlyDelays) {
  // The node gets one request at a time, and 429 for any other.
  const std::string api = "/apis/flowcontrol.apiserver.k8s.io/v1/";
  cluster().Create(
      api + "prioritylevelconfigurations",
      "{metadata: {name: tight}, spec: {type: Limited, limited: "
      "{nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}}");
  cluster().Create(api + "flowschemas",
                   "{metadata: {name: tight}, spec: {matchingPrecedence: 2, "
                   "priorityLevelConfiguration: {name: tight}, rules: [{subjects: [{kind: Group, "
                   "group: {name: 'system:nodes'}}], resourceRules: [{verbs: ['*'], apiGroups: "
                   "['*'], resources: ['*'], namespaces: ['*'], clusterScope: true}]}]}}");
  cluster().StartAttaching();
  ClusterHost& host = cluster().Join("a");
  host.Kill();
  std::map<std::string, Json> pods;
  for (int index = 0; index < 6; ++index) {
    const std::string name = fmt::format("v{}", index);
    cluster().AddVolume(name);
    pods[name] = cluster().AddPod(name, host, name);
  }
  host.Restart();
  for (const auto& [name, pod] : pods) cluster().AwaitPublished(host, pod, name);
  for (const auto& [name, pod] : pods) cluster().Delete(PodPath(name), /*grace_seconds=*/3600);
  for (const auto& [name, pod] : pods) {
    cluster().AwaitDetached(name);
    EXPECT_TRUE(PodGoes(name));
  }
  EXPECT_GT(cluster().Metric("apiserver_flowcontrol_rejected_requests_total", "\"tight\""), 0);
}

}  // namespace
}  // namespace csi_shim::test
