// CSI_SHIM_SEED=N replays one life. With CSI_SHIM_LIVES=M too, it is the first of M.
#include "simulation/simulation.h"

#include <iostream>

#include "base/text.h"
#include "simulated/seeds.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

constexpr int kStepsPerLife = 60;
constexpr std::uint64_t kUsualLives = 120;

// The broken promise, if any.
std::optional<std::string> Live(Simulation& simulation) {
  try {
    simulation.Run(kStepsPerLife);
    return std::nullopt;
  } catch (const BrokenPromise& broken) {
    return broken.what();
  }
}

class Lives : public testing::TestWithParam<std::uint64_t> {};

TEST_P(Lives, KeepEveryPromise) {
  for (const std::uint64_t seed : SeedsOfShard(GetParam(), kUsualLives)) {
    std::cout << "CSI_SHIM_SEED=" << seed << '\n' << std::flush;
    Simulation simulation(seed);
    const auto broken = Live(simulation);
    ASSERT_FALSE(broken) << Join(simulation.story(), "\n") << "\nCSI_SHIM_SEED=" << seed
                         << " breaks " << *broken;
  }
}

INSTANTIATE_TEST_SUITE_P(Simulation, Lives, testing::Range<std::uint64_t>(0, kShards));

TEST(Simulator, ASeedReplaysExactly) {
  const auto story_of = [](std::uint64_t seed) {
    Simulation simulation(seed);
    Live(simulation);
    return simulation.story();
  };
  EXPECT_EQ(story_of(7), story_of(7));
  EXPECT_NE(story_of(7), story_of(8));
}

// Whether one of the usual lives, which all pass, breaks that promise when it is sabotaged so.
bool Breaks(int promise, const std::function<void(SimMachine&)>& sabotage) {
  for (std::uint64_t seed = 1; seed <= kUsualLives; ++seed) {
    Simulation simulation(seed);
    sabotage(simulation.machine());
    if (Live(simulation).value_or("").starts_with(fmt::format("promise {}:", promise))) return true;
  }
  return false;
}

TEST(Simulator, NoticesARecordThatIsNotSynced) {
  EXPECT_TRUE(Breaks(1, [](SimMachine& machine) { machine.disk.ignores_sync = true; }));
}

// This is the fault that kept kubelet's disks attached for ever.
TEST(Simulator, NoticesAnUnstageThatFailsOnceItsRecordIsGone) {
  EXPECT_TRUE(
      Breaks(2, [](SimMachine& machine) { machine.disk.indispensable_name = "vol_data.json"; }));
}

TEST(Simulator, NoticesAVolumeThatIsReleasedWhileAContainerHasIt) {
  EXPECT_TRUE(
      Breaks(3, [](SimMachine& machine) { machine.kernel.calls_every_device_free = true; }));
}

}  // namespace
}  // namespace csi_shim::test
