// The decisions that need no server.
#include <nlohmann/json.hpp>

#include "kube/in_use_rules.h"
#include "kube/node_affinity.h"
#include "kube/pod_mounts.h"
#include "model/cluster_marks.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

using kube::Json;

class PodMounts : public testing::Test {
 protected:
  Result<DesiredMount> Mount() { return kube::MountFor(layout, {pod, claim, stored, driver}); }
  Result<std::string> Bound() { return kube::BoundVolumeOf(pod, pod["spec"]["volumes"][0], claim); }

  Layout layout{AbsolutePath() / "root"};
  Json pod =
      Json::parse(R"({"metadata": {"namespace": "shop", "name": "web", "uid": "u1"}, "spec": {
      "securityContext": {"fsGroup": 7},
      "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c", "readOnly": true}}]}})");
  Json claim = Json::parse(R"({"metadata": {"name": "c", "uid": "u2"},
      "spec": {"volumeName": "pv"}, "status": {"phase": "Bound"}})");
  Json stored = Json::parse(R"({"metadata": {"name": "pv"}, "spec": {"claimRef": {"uid": "u2"},
      "accessModes": ["ReadWriteMany"], "csi": {"driver": "d", "volumeHandle": "h"}}})");
  Json driver;
};

TEST_F(PodMounts, FollowsTheGroupPolicy) {
  const auto group = [&] { return Must(Mount()).request.options.fs_group; };
  stored["spec"]["csi"]["fsType"] = "ext4";
  EXPECT_EQ(group(), std::nullopt);
  stored["spec"]["accessModes"].push_back("ReadWriteOnce");
  EXPECT_EQ(group(), 7);
  driver["spec"]["fsGroupPolicy"] = "None";
  EXPECT_EQ(group(), std::nullopt);
  stored["spec"]["csi"].erase("fsType");
  driver["spec"]["fsGroupPolicy"] = "ReadWriteOnceWithFSType";
  EXPECT_EQ(group(), std::nullopt);
  driver["spec"]["fsGroupPolicy"] = "File";
  EXPECT_EQ(group(), 7);
}

TEST_F(PodMounts, IsWritableIfAnyUseOfTheClaimIs) {
  EXPECT_TRUE(Must(Mount()).request.target_options.read_only);
  pod["spec"]["volumes"].push_back(Json::parse(R"({"persistentVolumeClaim": {"claimName": "c"}})"));
  EXPECT_FALSE(Must(Mount()).request.target_options.read_only);
}

TEST_F(PodMounts, TakesNoVolumeThatIsAnothers) {
  stored["spec"]["claimRef"]["uid"] = "an earlier claim";
  EXPECT_THAT(Mount(), FailsWith(ErrorCode::kRetry, "not bound to its claim"));

  pod["spec"]["volumes"][0] = Json::parse(R"({"name": "v", "ephemeral": {}})");
  EXPECT_EQ(Must(kube::ClaimNameOf(pod, pod["spec"]["volumes"][0])), "web-v");
  EXPECT_THAT(Bound(), FailsWith(ErrorCode::kRefused, "not made for this pod"));
  claim["metadata"]["ownerReferences"] = Json::parse(R"([{"controller": true, "uid": "u1"}])");
  EXPECT_EQ(Must(Bound()), "pv");
}

TEST_F(PodMounts, RefusesWhatItCannotDoProperly) {
  driver["spec"]["tokenRequests"] = Json::parse(R"([{"audience": "a"}])");
  EXPECT_THAT(Mount(), FailsWith(ErrorCode::kUsage, "service account tokens"));
  driver = nullptr;
  claim["spec"]["volumeName"] = "../up";
  EXPECT_THAT(Mount(), FailsWith(ErrorCode::kUsage, "cannot be a directory's name"));
  stored["spec"].erase("csi");
  EXPECT_THAT(Mount(), FailsWith(ErrorCode::kUsage, "not a CSI volume"));
}

TEST(NodeAffinity, NeedsEveryRequirementOfOneTerm) {
  const Json node =
      Json::parse(R"({"metadata": {"name": "a", "labels": {"zone": "x", "n": "5"}}})");
  const auto reaches = [&](std::string_view terms) {
    Json volume;
    volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] = Json::parse(terms);
    return kube::IsReachableFrom(volume, node);
  };
  EXPECT_TRUE(reaches(R"([{}, {"matchExpressions": [
      {"key": "zone", "operator": "In", "values": ["x"]}, {"key": "rack", "operator": "NotIn"},
      {"key": "n", "operator": "Gt", "values": ["4"]}, {"key": "n", "operator": "Exists"}]}])"));
  EXPECT_FALSE(reaches(R"([{"matchExpressions": [{"key": "zone", "operator": "Exists"}],
      "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}])"));
  EXPECT_FALSE(reaches(R"([{"matchExpressions": [{"key": "n", "operator": "DoesNotExist"}]}])"));
  EXPECT_FALSE(reaches("[{}]"));
}

std::string NameOfHandle(const std::string& handle) { return UniqueName({"d", handle}); }

VolumeStatus OnDisk(const std::string& handle, bool in_use, const std::string& attached_to = "") {
  VolumeStatus status = {.state = {.key = Must(VolumeKey::Of({"d", handle}))}, .in_use = in_use};
  if (attached_to.empty()) return status;
  status.state.attachment.body = {
      .settings = {.volume = {"d", handle}, .endpoints = {"", std::string(kClusterEndpoint)}},
      .node_id = attached_to};
  return status;
}

TEST(NamesInUse, KeepsTheNameThatHashesToAnUnidentifiedDirectoryAndNoOther) {
  EXPECT_THAT(kube::NamesInUse({NameOfHandle("a^b"), NameOfHandle("free"), "kubernetes.io/other/x"},
                               {OnDisk("a^b", true), OnDisk("by hand", true)}, {}, "n"),
              ElementsAre(NameOfHandle("a^b"), "kubernetes.io/other/x"));
}

TEST(NamesInUse, ListsAnAttachmentUntilItIsReleasedAndOutOfUse) {
  const std::vector<VolumeStatus> disk = {OnDisk("busy", true, "n"), OnDisk("done", false, "n"),
                                          OnDisk("other", true, "m"), OnDisk("waits", false, "n")};
  EXPECT_THAT(kube::NamesInUse({}, disk, {NameOfHandle("busy"), NameOfHandle("done")}, "n"),
              ElementsAre(NameOfHandle("busy"), NameOfHandle("waits")));
}

TEST(NamesInUse, KeepsEveryNameOfADriverWhoseDirectoryCannotBeListed) {
  const VolumeStatus all = {.state = {.key = VolumeKey::FromDirectories("d", "*")}, .in_use = true};
  EXPECT_THAT(kube::NamesInUse({NameOfHandle("a"), UniqueName({"e", "a"})}, {all}, {}, "n"),
              ElementsAre(NameOfHandle("a")));
}

}  // namespace
}  // namespace csi_shim::test
