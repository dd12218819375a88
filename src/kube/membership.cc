#include "kube/membership.h"

#include <algorithm>

#include "base/text.h"

namespace csi_shim::kube {

Result<void> CheckNodeName(std::string_view name) {
  constexpr std::size_t kLongest = 253;
  const auto is_label = [](std::string_view label) {
    return !label.empty() && !label.starts_with('-') && !label.ends_with('-') &&
           label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
  };
  if (name.size() <= kLongest && std::ranges::all_of(Split(name, '.'), is_label)) return {};
  return Usage("{} is not a Node's name", Quoted(name))
      .WithHint("a name is lower-case letters, digits, dashes and dots");
}

Result<Membership> LoadMembership(const std::optional<std::string>& kubeconfig,
                                  const std::string& node_name, bool registers_node) {
  ClusterConfig config = CSI_TRY(kubeconfig ? LoadKubeconfig(*kubeconfig) : LoadInClusterConfig());
  return Membership{std::move(config), node_name, registers_node};
}

}  // namespace csi_shim::kube
