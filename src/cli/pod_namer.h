#pragma once

#include <optional>
#include <string>

#include "discovery/kubelet_pods.h"
#include "store/kubelet_layout.h"

namespace csi_shim::cli {

// Tells which pod a target is for, whether a kubelet or our daemon published it.
struct PodNamer {
  const Layout& layout;
  PodNames names;

  std::optional<PodUse> UseOf(const Target& target) const {
    return target.pod || !target.record ? target.pod : PodUseAround(layout, target.record->path);
  }

  // "<namespace>/<name>". Empty if it is no pod's, or the pod's name is unknown.
  std::string NameOf(const Target& target) const {
    const auto use = UseOf(target);
    const auto found = use ? names.find(use->pod_uid) : names.end();
    return found == names.end() ? "" : found->second;
  }
};

}  // namespace csi_shim::cli
