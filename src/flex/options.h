// The JSON argument of a FlexVolume call.
#pragma once

#include <string>

#include "model/driver.h"

namespace csi_shim::flex {

// kUsage for what the protocol cannot carry, and for a context that would forge kubelet's keys.
Result<void> CheckSupported(const VolumeId& volume, const VolumeOptions& options);

bool IsReadOnly(const VolumeRequest& request);

// For every call but `mount`.
std::string OptionsJson(const VolumeRequest& request);
// With the pod's details, the group and the secrets.
std::string MountOptionsJson(const VolumeRequest& request);

}  // namespace csi_shim::flex
