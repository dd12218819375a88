// Random legal histories.
#pragma once

#include "conformance/history/lifecycle.h"

namespace csi_shim::conformance::history {

// That many actions, and then a teardown. The same on every machine for the same arguments. With
// `kills`, the driver dies in some of the calls.
History RandomHistory(const Repertoire& repertoire, std::uint64_t seed, std::size_t length,
                      bool kills);

}  // namespace csi_shim::conformance::history
