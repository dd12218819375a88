#pragma once

#include "kubectl_plugin/kubectl.h"

namespace csi_shim::kubectl_plugin {

// Refuses unless all can be down at once, and will come back with their data.
Result<void> CheckEvictable(const Kubectl& kubectl, const std::vector<Json>& pods);

// One that has gone or been replaced since counts as evicted.
Result<void> Evict(const Kubectl& kubectl, const Json& pod);

// Such as "pod shop/db-0".
std::string LabelOf(const Json& pod);

}  // namespace csi_shim::kubectl_plugin
