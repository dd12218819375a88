#pragma once

#include "kube/json.h"

namespace csi_shim::kube {

// Whether a PersistentVolume can be reached from the Node. A pod that names its node has passed no
// scheduler, so nobody else has asked.
bool IsReachableFrom(const Json& persistent_volume, const Json& node);

}  // namespace csi_shim::kube
