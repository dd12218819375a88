#pragma once

#include "volume/disk.h"

namespace csi_shim {

// The real filesystem.
Disk& SystemDisk();

}  // namespace csi_shim
