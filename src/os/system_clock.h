#pragma once

#include "model/clock.h"

namespace csi_shim {

// The kernel's monotonic clock.
Clock& SystemClock();

}  // namespace csi_shim
