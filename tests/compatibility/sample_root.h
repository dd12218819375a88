#pragma once

#include <nlohmann/json_fwd.hpp>

namespace csi_shim::test {

// The boot in which a sample is written.
inline constexpr int kSampleBoot = 1;

// Has this version leave a volume in every state on a FixedNode. Gives the image of that node, with
// what "list" and "inUse" said of it. Each volume is named after its state.
nlohmann::json WriteSampleRoot();

}  // namespace csi_shim::test
