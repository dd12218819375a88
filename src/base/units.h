// Sizes and durations as people write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/time.h"

namespace csi_shim {

// "1048576", "512Mi", "1.5GiB" (powers of 1024) or "10G", "10GB" (powers of 1000). Above zero.
Result<std::int64_t> ParseSize(std::string_view text);
// As Kubernetes reads one, rounded up to a whole byte: "1.2Gi", "3e9" or "1288490188800m".
Result<std::int64_t> ParseQuantity(std::string_view text);

// "512 B", "1.5 GiB".
std::string FormatSize(std::int64_t bytes);

// "500ms", "30s", "1m30s", "1.5h". Above zero.
Result<Duration> ParseDuration(std::string_view text);
std::string FormatDuration(Duration duration);

}  // namespace csi_shim
