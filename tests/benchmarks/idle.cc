// What a daemon on default settings costs while it keeps 1,000 real mounts and has nothing to do.
#include <thread>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, idle) {
  constexpr std::chrono::seconds kResyncPeriod(60);
  constexpr int kPeriods = 3;
  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kMount);
  const BenchDaemon daemon(directory / "root");
  daemon.Apply(driver.Mounts(1000));
  std::this_thread::sleep_for(kResyncPeriod / 2);  // So that each period below holds one resync.

  Samples cpu;
  double resident = 0;
  for (int period = 0; period < kPeriods; ++period) {
    const double before = CpuSecondsOf(daemon.pid());
    std::this_thread::sleep_for(kResyncPeriod);
    cpu.Add(CpuSecondsOf(daemon.pid()) - before);
    resident = std::max(resident, ResidentMebibytesOf(daemon.pid()));
  }
  PrintFigure("CPU in an idle minute with 1,000 volumes", cpu);
  PrintAgainst("  share", 100 * cpu.Median() / kResyncPeriod.count(), 0.1, "% of a core");
  PrintAgainst("  resident", resident, 40, "MiB");
  EXPECT_THAT(Must(daemon.api().VolumesInUse({})).volumes, SizeIs(1000));
}

}  // namespace
}  // namespace csi_shim::test
