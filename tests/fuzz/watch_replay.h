#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "csi_shim/volume.h"

namespace csi_shim::test {

// The name of the one object that is listed before the watch begins.
inline constexpr std::string_view kListedName = "listed";

struct WatchOutcome {
  StringMap objects;                   // As JSON, by name.
  std::vector<std::string> announced;  // After the list.

  friend bool operator==(const WatchOutcome&, const WatchOutcome&) = default;
};

// What a real ObjectCache makes of a watch whose body is `stream`. A server on loopback sends that
// in HTTP chunks of `chunk_size` bytes. Not thread-safe.
WatchOutcome ReplayWatch(std::string_view stream, std::size_t chunk_size);

}  // namespace csi_shim::test
