// The calls that a driver gets for one volume's life, once the daemon knows the driver.
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "fakes/scripted_driver.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, calls) {
  constexpr int kLives = 20;
  for (const bool attaches : {false, true}) {
    const Sandbox sandbox;
    ScriptedDriver driver(sandbox / "csi.sock", sandbox / "storage", {.attaches = attaches});
    const BenchDaemon daemon(sandbox / "root");
    for (int life = 0; life <= kLives; ++life) {
      if (life == 1) driver.ClearJournal();
      const VolumeId volume = {driver.name(), std::to_string(life)};
      daemon.MountAndUnmount({{volume, sandbox / "target"}, {driver.endpoint()}, "default"});
    }
    PrintAgainst(attaches ? "a volume's life with attach" : "a volume's life",
                 static_cast<double>(driver.Journal().size()) / kLives, attaches ? 6 : 4, "calls");
  }
}

}  // namespace
}  // namespace csi_shim::test
