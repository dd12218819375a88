#pragma once

#include "mounter/parts.h"

namespace csi_shim {

// Refuses a root that a mount covers, wholly or in part, where no records would pass for no use.
Result<void> CheckRootIsUncovered(const MounterParts& parts);

}  // namespace csi_shim
