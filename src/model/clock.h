#pragma once

#include <stop_token>

#include "base/time.h"

namespace csi_shim {

// Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual TimePoint Now() const = 0;
  // Returns early when `stop` is requested.
  virtual void Sleep(Duration duration, std::stop_token stop) = 0;
};

}  // namespace csi_shim
