// Growing claims by kubelet's protocol. The tests stand in for the resizer.
#include <nlohmann/json.hpp>

#include "kube/cluster_test.h"
#include "kube/wire.h"

namespace csi_shim::test {
namespace {

class ClaimExpansion : public ClusterTest {
 protected:
  static std::string ClaimPath(const std::string& name) {
    return kube::PathOf(kube::kCoreApi, "persistentvolumeclaims", name, "default");
  }
  Json StatusOf(const std::string& name) { return cluster().Get(ClaimPath(name))["status"]; }

  void AddClaim(const std::string& name, const std::string& csi = "") {
    cluster().AddVolume(name, "", csi);
    cluster().Patch(ClaimPath(name) + "/status", R"({"status": {"capacity": {"storage": "1Gi"}}})");
  }

  void Resize(const std::string& name, const std::string& size, bool is_old_resizer = false) {
    Json status = {{"conditions", {{{"type", "FileSystemResizePending"}, {"status", "True"}}}}};
    if (!is_old_resizer)
      status.update({{"allocatedResources", {{"storage", size}}},
                     {"allocatedResourceStatuses", {{"storage", "NodeResizePending"}}}});
    cluster().Patch(ClaimPath(name) + "/status", Json{{"status", status}}.dump());
    cluster().Patch("/api/v1/persistentvolumes/" + name,
                    Json{{"spec", {{"capacity", {{"storage", size}}}}}}.dump());
  }

  [[nodiscard]] bool EventuallyHas(const std::string& name, const std::string& field,
                                   const std::string& value) {
    return Eventually([&] { return kube::TextAt(StatusOf(name), field) == value; });
  }

  void CheckWhileMounted(ClusterHost& host) {
    cluster().Create("/api/v1/namespaces/default/secrets",
                     "{metadata: {name: grow}, stringData: {key: hunter2}}");
    AddClaim("online", "nodeExpandSecretRef: {namespace: default, name: grow},");
    const Json pod = cluster().AddPod("online", host, "online");
    cluster().AwaitPublished(host, pod, "online");
    host.driver().Next(Rpc::kNodeExpand, Before([&](const DriverCall& call) {
                         EXPECT_EQ(StatusOf("online")["allocatedResourceStatuses"]["storage"],
                                   "NodeResizeInProgress");
                         EXPECT_EQ(call.target_path, host.TargetOf(pod, "online").str());
                         EXPECT_EQ(call.secrets, (StringMap{{"key", "hunter2"}}));
                         EXPECT_EQ(call.bytes, std::int64_t{2} << 30);
                       }));
    Resize("online", "2Gi");
    ASSERT_TRUE(EventuallyHas("online", "capacity.storage", "2Gi"));
    EXPECT_FALSE(StatusOf("online").contains("conditions"));
    EXPECT_FALSE(StatusOf("online").contains("allocatedResourceStatuses"));
    EXPECT_TRUE(cluster().GetsEvent(pod, "FileSystemResizeSuccessful"));
    EXPECT_TRUE(
        cluster().GetsEvent(cluster().Get(ClaimPath("online")), "FileSystemResizeSuccessful"));

    host.driver().Next(Rpc::kNodeExpand, Fail(Code::kOutOfRange, "too large"));
    Resize("online", "3Gi");
    ASSERT_TRUE(
        EventuallyHas("online", "allocatedResourceStatuses.storage", "NodeResizeInfeasible"));
    EXPECT_THAT(StatusOf("online")["conditions"].dump(),
                AllOf(HasSubstr("NodeResizeError"), HasSubstr("too large")));
    EXPECT_TRUE(cluster().GetsEvent(pod, "VolumeResizeFailed"));
    EXPECT_EQ(host.driver().Count(Rpc::kNodeExpand), 2);

    // The API stores what is no whole number of bytes in thousandths.
    Resize("online", "3.2Gi");
    EXPECT_TRUE(EventuallyHas("online", "capacity.storage", "3435973836800m"));
  }

  // Another node has finished the claim already.
  void CheckShared(ClusterHost& host) {
    const Json claim =
        cluster().Create(ClaimPath(""),
                         "{metadata: {name: shared}, spec: {volumeName: shared, accessModes: "
                         "[ReadWriteMany], resources: {requests: {storage: 1Gi}}}}");
    cluster().Create(
        "/api/v1/persistentvolumes",
        fmt::format("{{metadata: {{name: shared}}, spec: {{accessModes: [ReadWriteMany], capacity: "
                    "{{storage: 1Gi}}, csi: {{driver: {}, volumeHandle: shared}}, "
                    "claimRef: {{namespace: default, name: shared, uid: '{}'}}}}}}",
                    kClusterDriver, kube::TextAt(claim, "metadata.uid")));
    cluster().Patch(ClaimPath("shared") + "/status",
                    R"({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}})");
    cluster().AwaitPublished(host, cluster().AddPod("shared", host, "shared"), "shared");
    cluster().Patch(ClaimPath("shared") + "/status",
                    R"({"status": {"capacity": {"storage": "2Gi"}}})");
    EXPECT_TRUE(
        Eventually([&] { return host.driver().Changes("shared").back() == Rpc::kNodeExpand; }));
  }

  void CheckAtMount(ClusterHost& host) {
    AddClaim("offline");
    host.driver().Always(
        Rpc::kNodeExpand,
        [&](const Turn& turn) {
          return turn.call.target_path == turn.call.staging_path
                     ? turn.act()
                     : Reply{Code::kFailedPrecondition, "in use"};
        },
        "offline");
    cluster().AwaitPublished(host, cluster().AddPod("before", host, "offline"), "offline");
    Resize("offline", "2Gi", /*is_old_resizer=*/true);
    ASSERT_TRUE(
        Eventually([&] { return host.driver().Changes("offline").back() == Rpc::kNodeExpand; }));
    // Each round that grows the other claim has passed this one by.
    for (const char* size : {"4Gi", "5Gi"}) {
      Resize("online", size);
      ASSERT_TRUE(EventuallyHas("online", "capacity.storage", size));
    }
    EXPECT_EQ(StatusOf("offline")["capacity"]["storage"], "1Gi");
    cluster().Delete(PodPath("before"));
    ASSERT_TRUE(IsGivenBack(host, "offline"));
    cluster().AddPod("after", host, "offline");
    EXPECT_TRUE(EventuallyHas("offline", "capacity.storage", "2Gi"));
    using enum Rpc;
    EXPECT_TRUE(Eventually([&] {
      return host.driver().Changes("offline") == std::vector{kStage,      kPublish, kNodeExpand,
                                                             kUnpublish,  kUnstage, kStage,
                                                             kNodeExpand, kPublish};
    })) << testing::PrintToString(host.driver().Changes("offline"));
  }
};

TEST_F(ClaimExpansion, AClaimGrowsWhileMountedOrAtItsNextMountOnANodesOwnRights) {
  AddCsiDriver("attachRequired: false");
  ClusterHost& host = cluster().Join("a", {"--resync-period", "500ms"});
  ASSERT_NO_FATAL_FAILURE(CheckWhileMounted(host));
  CheckAtMount(host);
  CheckShared(host);
}

}  // namespace
}  // namespace csi_shim::test
