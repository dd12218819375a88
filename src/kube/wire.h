// How the API spells times and the places of objects.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "csi_shim/volume.h"

namespace csi_shim::kube {

using WallTime = std::chrono::system_clock::time_point;

// The present in RFC 3339, with the six digits of fraction that a Lease insists on.
std::string Timestamp();
std::optional<WallTime> ParseTimestamp(const std::string& text);

inline constexpr std::string_view kCoreApi = "/api/v1";
inline constexpr std::string_view kStorageApi = "/apis/storage.k8s.io/v1";
inline constexpr std::string_view kCoordinationApi = "/apis/coordination.k8s.io/v1";

// An empty `name` gives the collection, and an empty `space` an object outside all namespaces.
std::string PathOf(std::string_view api, std::string_view resource, std::string_view name = "",
                   std::string_view space = "");

// What the attach/detach controller calls the VolumeAttachment of a volume on a node.
std::string AttachmentName(const VolumeId& volume, std::string_view node_name);

// The reverse of UniqueName, for a CSI volume.
std::optional<VolumeId> ParseUniqueName(std::string_view name);

}  // namespace csi_shim::kube
