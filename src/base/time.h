#pragma once

#include <algorithm>
#include <chrono>
#include <string_view>

#include "csi_shim/call.h"

namespace csi_shim {

using Duration = std::chrono::milliseconds;
using TimePoint = std::chrono::steady_clock::time_point;

// When a wait that starts at `now` must end.
inline TimePoint DeadlineOf(const Call& call, TimePoint now = std::chrono::steady_clock::now()) {
  // Callers pass Duration::max() for "no limit", which would overflow the clock.
  constexpr Duration kLongest = std::chrono::days(3650);
  return std::min(now + std::min(call.timeout, kLongest), call.deadline.value_or(TimePoint::max()));
}

// The same call, for a wait that is not worth more than `limit`.
inline Call AtMost(Call call, Duration limit) {
  call.timeout = std::min(call.timeout, limit);
  return call;
}

inline void ReportProgress(const Call& call, std::string_view waiting_for) {
  if (call.on_progress) call.on_progress(waiting_for);
}

}  // namespace csi_shim
