#include "reconcile/backoff.h"

#include <algorithm>
#include <cmath>

namespace csi_shim {

Duration Backoff::After(std::uint64_t failures) {
  using Fractional = std::chrono::duration<double, Duration::period>;
  const int doublings = static_cast<int>(std::clamp<std::uint64_t>(failures, 1, 64)) - 1;
  const Fractional full =
      std::min<Fractional>(policy_.first * std::ldexp(1.0, doublings), policy_.longest);
  // The standard distributions differ between libraries, and a seed must replay anywhere.
  const double draw = std::ldexp(static_cast<double>(random_()), -64);
  return std::chrono::round<Duration>(full * (1 - policy_.jitter * draw));
}

}  // namespace csi_shim
