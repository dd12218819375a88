// From a registrar's start until the daemon has told it that it is registered.
#include <thread>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "fakes/scripted_driver.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, registration) {
  const Sandbox sandbox;
  const Layout layout(sandbox / "root");
  MakeDirectory(layout.Registrations());
  const BenchDaemon daemon(layout.root());
  Samples samples;
  for (int number = 0; number < 50; ++number) {
    const std::string name = fmt::format("driver-{}.example", number);
    ScriptedDriver driver(sandbox / name / "csi.sock", sandbox / "storage", {.name = name});
    samples.Time([&] {
      driver.Register(layout.Registrations());
      const TimePoint give_up = std::chrono::steady_clock::now() + std::chrono::minutes(1);
      // Eventually looks too seldom to time this.
      while (!driver.IsRegistered() && std::chrono::steady_clock::now() < give_up) {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    });
    ASSERT_TRUE(driver.IsRegistered());
  }
  PrintFigure("registration", samples);
  PrintAgainst("  median", samples.Median() * 1000, 10, "ms");
}

}  // namespace
}  // namespace csi_shim::test
