// The endpoint last used for each driver. It is only a hint for finding the driver again, so it is
// not synced, and failing to read or write it is no error.
#pragma once

#include <string>
#include <string_view>

#include "csi_shim/volume.h"
#include "store/state_root.h"

namespace csi_shim {

// By driver name.
StringMap ReadLastEndpoints(const StateRoot& root);

void RememberEndpoint(StateRoot& root, std::string_view driver, std::string_view endpoint);

}  // namespace csi_shim
