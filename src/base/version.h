#pragma once

#include <string_view>

namespace csi_shim {

// This release, such as "1.2.0".
std::string_view Version();

}  // namespace csi_shim
