#include "kube/daemon_sets.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "kube/wire.h"

namespace csi_shim::kube {
namespace {

bool IsAimedAt(const Json& pod, const std::string& node_name) {
  if (TextAt(pod, "spec.nodeName") == node_name) return true;
  for (const Json& term :
       ListAt(pod,
              "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution."
              "nodeSelectorTerms")) {
    for (const Json& field : ListAt(term, "matchFields")) {
      if (TextAt(field, "operator") == "In" && TextsAt(field, "values") == std::vector{node_name})
        return true;
    }
  }
  return false;
}

}  // namespace

void WarnIfOfDaemonSet(const Json& pod, const OwnNode& node, EventRecorder& events) {
  // That one is from when our Node had the label. It goes at its DaemonSet's next change.
  if (At(pod, "spec.nodeSelector").contains("kubernetes.io/os")) return;
  for (const Json& owner : ListAt(pod, "metadata.ownerReferences")) {
    if (TextAt(owner, "kind") != "DaemonSet" || !IsAimedAt(pod, node.name())) continue;
    events.Warn(pod, "DaemonSetStuck",
                fmt::format("the Node {} runs no containers, so this pod holds up every rollout of "
                            "the DaemonSet {}; "
                            "give that the nodeSelector kubernetes.io/os: linux",
                            node.name(), TextAt(owner, "name")));
  }
}

Result<void> WarnOfUnboundDaemonSetPods(const OwnNode& node, EventRecorder& events,
                                        const Call& call) {
  // Only a DaemonSet sets that label. With a version of 0 the server answers from its cache.
  const Json pods = CSI_TRY(node.api().Get(
      fmt::format("{}?resourceVersion=0&labelSelector=pod-template-generation&fieldSelector={}",
                  PathOf(kCoreApi, "pods"), PercentEncoded("spec.nodeName=")),
      call));
  for (const Json& pod : ListAt(pods, "items")) WarnIfOfDaemonSet(pod, node, events);
  return {};
}

}  // namespace csi_shim::kube
