#pragma once

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "base/text.h"

namespace csi_shim::test {

// A simulation's lives are split over that many tests, which can run side by side.
inline constexpr std::uint64_t kShards = 4;

// The usual lives, or those that CSI_SHIM_SEED and CSI_SHIM_LIVES ask for.
inline std::vector<std::uint64_t> SeedsOfShard(std::uint64_t shard, std::uint64_t usual_lives) {
  const auto number_in = [](const char* variable) -> std::optional<std::uint64_t> {
    const char* text = std::getenv(variable);
    if (text == nullptr) return std::nullopt;
    const auto number = ParseInteger<std::uint64_t>(text);
    if (!number) throw std::invalid_argument(fmt::format("{} is not a number", variable));
    return number;
  };
  const auto first = number_in("CSI_SHIM_SEED");
  const std::uint64_t lives = number_in("CSI_SHIM_LIVES").value_or(first ? 1 : usual_lives);
  std::vector<std::uint64_t> seeds;
  for (std::uint64_t life = shard; life < lives; life += kShards) {
    seeds.push_back(first.value_or(1) + life);
  }
  return seeds;
}

}  // namespace csi_shim::test
