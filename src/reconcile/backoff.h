#pragma once

#include <cstdint>
#include <random>

#include "base/time.h"

namespace csi_shim {

struct BackoffPolicy {
  Duration first = std::chrono::milliseconds(500);
  Duration longest = std::chrono::minutes(2);
  // Up to this share is cut from each delay, so that what failed together does not retry together.
  double jitter = 0.2;
};

// How long to wait before trying again. The same seed gives the same delays. Not thread-safe.
class Backoff {
 public:
  Backoff(BackoffPolicy policy, std::uint64_t seed) : policy_(policy), random_(seed) {}

  // The delay after that many failures in a row, counted from 1. It doubles with each.
  Duration After(std::uint64_t failures);

 private:
  BackoffPolicy policy_;
  std::mt19937_64 random_;
};

}  // namespace csi_shim
