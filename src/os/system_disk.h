#pragma once

#include "model/disk.h"

namespace csi_shim {

// The real filesystem.
Disk& SystemDisk();

}  // namespace csi_shim
