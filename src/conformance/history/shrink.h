#pragma once

#include <functional>
#include <optional>

#include "conformance/history/lifecycle.h"

namespace csi_shim::conformance::history {

// If the history fails in the same way, the actions that were taken up to that failure.
using Replay = std::function<std::optional<History>(const History&)>;

// A history that still fails, and from which no action, no two and no run of them can be left out,
// nor any circumstance.
// `replay` sees each legal history once at most.
History Shrink(History failing, const Replay& replay);

}  // namespace csi_shim::conformance::history
