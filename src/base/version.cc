#include "base/version.h"

namespace csi_shim {

std::string_view Version() { return CSI_SHIM_VERSION; }

}  // namespace csi_shim
