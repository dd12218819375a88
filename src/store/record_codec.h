// What our files hold, as JSON. docs/format.md describes it. Unknown keys are ignored.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "model/state.h"

namespace csi_shim {

// The text of a cell: the progress, and the boot for which its phase holds.
struct Cell {
  Progress progress;
  std::string boot_id;

  friend bool operator==(const Cell&, const Cell&) = default;
};

struct PendingGrowth {
  std::int64_t bytes = 0;
};

// For those two, the three bodies, CreationRecord, DesiredMount, PluginVolume and those of
// copies.h. It is one line, with no line end.
template <typename Value>
std::string EncodeJson(const Value& value);
template <typename Value>
Result<Value> DecodeJson(std::string_view bytes);

}  // namespace csi_shim
