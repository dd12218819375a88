#pragma once

#include <optional>
#include <string>

#include "discovery/kubelet_pods.h"
#include "library/engine.h"
#include "store/desired_mounts.h"
#include "store/kubelet_layout.h"

namespace csi_shim::cli {

// Tells which pod a target is for, whether a kubelet or our daemon published it.
struct PodNamer {
  const Layout& layout;
  PodNames names;
  std::map<std::string, std::string> volume_of_claim;  // Only for the pods that our daemon serves.

  static Result<PodNamer> Read(Engine& engine) {
    PodNamer namer = {engine.layout(), engine.kubelet().ReadNames()};
    const auto entries = CSI_TRY(ReadDesired(engine.root(), "podClaim"));
    for (const StoredDesired& entry : entries) {
      if (!entry.body || !entry.body->pod_claim) continue;
      const auto use = PodUseAround(namer.layout, entry.body->request.target);
      if (!use) continue;
      namer.names[use->pod_uid] = entry.body->pod_claim->pod;
      namer.volume_of_claim[entry.body->pod_claim->claim] = use->name;
    }
    return namer;
  }

  std::optional<PodUse> UseOf(const Target& target) const {
    return target.pod || !target.body ? target.pod : PodUseAround(layout, target.body->path);
  }

  // "<namespace>/<name>". Empty if it is no pod's, or the pod's name is unknown.
  std::string NameOf(const Target& target) const {
    const auto use = UseOf(target);
    const auto found = use ? names.find(use->pod_uid) : names.end();
    return found == names.end() ? "" : found->second;
  }
};

}  // namespace csi_shim::cli
