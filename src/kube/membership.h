#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kube/kubeconfig.h"

namespace csi_shim::kube {

// Which cluster a daemon joins, and as what.
struct Membership {
  ClusterConfig config;
  std::string node_name;
  bool registers_node = false;
};

Result<void> CheckNodeName(std::string_view name);

// With no kubeconfig, as the pod that this process runs in. Dials nothing, and fails with kUsage.
Result<Membership> LoadMembership(const std::optional<std::string>& kubeconfig,
                                  const std::string& node_name, bool registers_node);

}  // namespace csi_shim::kube
