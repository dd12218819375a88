#include "kube/own_node.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "kube/wire.h"

namespace csi_shim::kube {
namespace {

constexpr const char* kManagedAnnotation = "volumes.kubernetes.io/controller-managed-attach-detach";
constexpr const char* kCreatedAnnotation = "csi-shim/registered";
constexpr const char* kTaint = "csi-shim/volumes-only";
constexpr int kLeaseSeconds = 40;

// What the labels of our own Node lack, as a patch. They keep the cluster's controllers from taking
// it for a host that runs containers.
Json MissingLabels(const Json& node) {
  const StringMap labels = MapAt(node, "metadata.labels");
  Json patch = Json::object();
  for (const char* key : {kTaint, "node.kubernetes.io/exclude-from-external-load-balancers",
                          "node.kubernetes.io/exclude-disruption"}) {
    if (!labels.contains(key)) patch[key] = "true";
  }
  return patch;
}

bool HasAnnotation(const Json& node, const char* key) {
  return At(node, "metadata.annotations").contains(key);
}

bool IsReady(const Json& node) {
  return std::ranges::any_of(ListAt(node, "status.conditions"), [](const Json& condition) {
    return TextAt(condition, "type") == "Ready" && TextAt(condition, "status") == "True";
  });
}

Json ReadyStatus() {
  const Json condition = {{"type", "Ready"},
                          {"status", "True"},
                          {"reason", "CsiShimReady"},
                          {"message", "csi-shim mounts volumes here, and runs no containers"},
                          {"lastHeartbeatTime", Timestamp()},
                          {"lastTransitionTime", Timestamp()}};
  return {{"conditions", Json::array({condition})}};
}

Json OnlyIfUnchanged(const Json& read, Json patch) {
  patch["metadata"]["resourceVersion"] = TextAt(read, "metadata.resourceVersion");
  return patch;
}

}  // namespace

Json OwnedBy(const Json& node) {
  const Json owner = {{"apiVersion", "v1"},
                      {"kind", "Node"},
                      {"name", TextAt(node, "metadata.name")},
                      {"uid", TextAt(node, "metadata.uid")}};
  return Json::array({owner});
}

std::string OwnNode::Path() const { return PathOf(kCoreApi, "nodes", name_); }

Result<Json> OwnNode::Read(const Call& call) const {
  Json node = CSI_TRY(api_.Get(Path(), call));
  if (registers_ && !HasAnnotation(node, kCreatedAnnotation)) {
    return Refused("the Node {} exists, and csi-shim did not create it", name_)
        .WithHint("choose another --node-name, or leave out --register-node");
  }
  return node;
}

Result<Json> OwnNode::Patch(const Json& read, Json patch, const Call& call) const {
  return api_.Patch(Path(), OnlyIfUnchanged(read, std::move(patch)), call);
}

Result<Json> OwnNode::PatchStatus(const Json& read, Json patch, const Call& call) const {
  return api_.Patch(Path() + "/status", OnlyIfUnchanged(read, std::move(patch)), call);
}

Result<Json> OwnNode::Create(const Call& call) const {
  Json node = {{"apiVersion", "v1"}, {"kind", "Node"}, {"status", ReadyStatus()}};
  node["metadata"] = {{"name", name_},
                      {"annotations", {{kManagedAnnotation, "true"}, {kCreatedAnnotation, "true"}}},
                      {"labels", MissingLabels(Json())}};
  constexpr std::size_t kLongestLabel = 63;
  if (name_.size() <= kLongestLabel) node["metadata"]["labels"]["kubernetes.io/hostname"] = name_;
  node["spec"]["taints"].push_back({{"key", kTaint}, {"effect", "NoSchedule"}});
  auto created = api_.Create(PathOf(kCoreApi, "nodes"), node, call);
  if (created) Log(LogLevel::kInfo, "created the Node {}", name_);
  return created;
}

bool OwnNode::IsEstablished(const Json& node) const {
  return HasAnnotation(node, kManagedAnnotation) &&
         (!registers_ || (HasAnnotation(node, kCreatedAnnotation) && IsReady(node) &&
                          MissingLabels(node).empty()));
}

Result<void> OwnNode::Establish(const Call& call) const {
  return RepeatOnConflict([&]() -> Result<void> {
    auto read = Read(call);
    if (FailedWith(read, kNotFound)) {
      if (!registers_) return read.error().WithHint("create it, or add --register-node");
      read = Create(call);
    }
    Json node = CSI_TRY(std::move(read));
    if (!HasAnnotation(node, kManagedAnnotation)) {
      Json patch;
      patch["metadata"]["annotations"][kManagedAnnotation] = "true";
      node = CSI_TRY(Patch(node, patch, call));
    }
    if (registers_ && !MissingLabels(node).empty()) {
      node = CSI_TRY(Patch(node, {{"metadata", {{"labels", MissingLabels(node)}}}}, call));
    }
    if (registers_ && !IsReady(node)) CSI_TRY(PatchStatus(node, {{"status", ReadyStatus()}}, call));
    return {};
  });
}

Result<void> OwnNode::RenewLease(const Json& node, const Call& call) const {
  constexpr std::string_view kSpace = "kube-node-lease";
  Json lease = {{"apiVersion", "coordination.k8s.io/v1"}, {"kind", "Lease"}};
  lease["metadata"] = {{"name", name_}, {"ownerReferences", OwnedBy(node)}};
  lease["spec"] = {{"holderIdentity", name_},
                   {"leaseDurationSeconds", kLeaseSeconds},
                   {"renewTime", Timestamp()}};
  auto written = api_.Patch(PathOf(kCoordinationApi, "leases", name_, kSpace), lease, call);
  if (FailedWith(written, kNotFound)) {
    written = api_.Create(PathOf(kCoordinationApi, "leases", "", kSpace), lease, call);
  }
  CSI_TRY(std::move(written));
  return {};
}

}  // namespace csi_shim::kube
