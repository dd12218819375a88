// How a volume's records say that a Kubernetes cluster stands behind it, so that no API object is
// needed to undo it.
#pragma once

#include <string_view>

namespace csi_shim {

// In place of the controller's endpoint: the cluster attaches the volume.
inline constexpr std::string_view kClusterEndpoint = "kubernetes";

// Starts what stands in place of the path of the secrets. The names of Secret objects follow.
inline constexpr std::string_view kClusterSecretsPrefix = "kubernetes:";

// Starts the owner of the targets of a Node's pods. The Node's name follows.
inline constexpr std::string_view kNodeOwnerPrefix = "node/";

}  // namespace csi_shim
