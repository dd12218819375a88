#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <iostream>

#include "base/text.h"
#include "simulated/dice.h"

namespace csi_shim::test {

// Runs `trial` with the seeds 1 to `usual_count`, up to the first that fails, and names that one.
// CSI_SHIM_SEED=N replays it. With CSI_SHIM_LIVES=M too, N is the first of M.
inline void ForEachSeed(std::uint64_t usual_count, const std::function<void(Dice&)>& trial) {
  const auto setting = [](const char* variable, std::uint64_t fallback) {
    const char* text = std::getenv(variable);
    if (text == nullptr) return fallback;
    const auto number = ParseInteger<std::uint64_t>(text);
    if (!number) throw std::invalid_argument(fmt::format("{} is not a number", variable));
    return *number;
  };
  const std::uint64_t first = setting("CSI_SHIM_SEED", 1);
  const std::uint64_t count =
      setting("CSI_SHIM_LIVES", std::getenv("CSI_SHIM_SEED") == nullptr ? usual_count : 1);
  // A sanitizer's report ends the process, and leaves only this line to replay from.
  std::cout << "CSI_SHIM_SEED=" << first << " CSI_SHIM_LIVES=" << count << '\n' << std::flush;
  for (std::uint64_t life = 0; life < count && !testing::Test::HasFailure(); ++life) {
    SCOPED_TRACE(fmt::format("CSI_SHIM_SEED={}", first + life));
    Dice dice(first + life);
    EXPECT_NO_THROW(trial(dice));
  }
}

}  // namespace csi_shim::test
