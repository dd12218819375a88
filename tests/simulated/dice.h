#pragma once

#include <cstdint>
#include <random>

namespace csi_shim::test {

// All of a simulation's chance. It avoids the standard's distributions, which differ between
// libraries, so that a seed replays anywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::size_t Below(std::size_t limit) { return engine_() % limit; }
  bool OneIn(std::size_t odds) { return Below(odds) == 0; }
  const auto& Pick(const auto& choices) { return choices[Below(std::size(choices))]; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace csi_shim::test
