// How the daemon's CPU time grows with ten times as many targets of one volume.
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

void CompareTargets(std::string_view kind, BenchDriver::Mode mode) {
  const DiskDirectory directory;
  const BenchDriver driver(directory, mode);
  const BenchDaemon daemon(directory / "root");
  const auto cpu_for = [&](int targets) {
    std::vector<DesiredMount> mounts = driver.Mounts(targets);
    for (DesiredMount& mount : mounts) mount.request.volume.handle = "shared";
    const double before = CpuSecondsOf(daemon.pid());
    daemon.Apply(mounts);
    daemon.Apply({});
    return CpuSecondsOf(daemon.pid()) - before;
  };
  Samples small;
  Samples large;
  for (int round = 0; round < 5; ++round) {
    small.Add(cpu_for(100));
    large.Add(cpu_for(1000));
  }
  PrintRatio(fmt::format("CPU to mount and release 1000 {} of one volume", kind), large, "100",
             small, 12);
}

TEST(Benchmark, targets) {
  CompareTargets("targets", BenchDriver::Mode::kIdle);
  CompareTargets("real mounts", BenchDriver::Mode::kMount);
}

}  // namespace
}  // namespace csi_shim::test
