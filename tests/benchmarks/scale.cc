// How the daemon's CPU time grows with ten times as many volumes.
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

void CompareSizes(std::string_view kind, BenchDriver::Mode mode, int fewer) {
  const DiskDirectory directory;
  const BenchDriver driver(directory, mode);
  int roots = 0;
  const auto cpu_for = [&](int volumes) {
    const BenchDaemon daemon(directory / fmt::format("root-{}", ++roots));
    const double before = CpuSecondsOf(daemon.pid());
    daemon.Apply(driver.Mounts(volumes));
    daemon.Apply({});
    return CpuSecondsOf(daemon.pid()) - before;
  };
  Samples small;
  Samples large;
  for (int round = 0; round < 3; ++round) {
    small.Add(cpu_for(fewer));
    large.Add(cpu_for(10 * fewer));
  }
  PrintRatio(fmt::format("CPU to mount and release {} {}", 10 * fewer, kind), large,
             std::to_string(fewer), small, 12);
}

TEST(Benchmark, scale) {
  CompareSizes("volumes", BenchDriver::Mode::kIdle, 1000);
  CompareSizes("real mounts", BenchDriver::Mode::kMount, 200);
}

}  // namespace
}  // namespace csi_shim::test
