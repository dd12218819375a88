#pragma once

#include "csi_shim/status.h"
#include "mounter/inventory.h"

namespace csi_shim {

// As the library's users see it.
VolumeInfo InfoOfVolume(const VolumeStatus& status);

}  // namespace csi_shim
