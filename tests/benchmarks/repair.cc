// How soon a daemon with 1,000 real mounts has a lost one back, and what others' mounts cost it.
#include <thread>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "os/kernel_mounts.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, repair) {
  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kMount);
  const BenchDaemon daemon(directory / "root");
  const std::vector<DesiredMount> mounts = driver.Mounts(1000);
  daemon.Apply(mounts);

  const KernelMounts kernel;
  const auto time_repairs = [&](std::string_view when) {
    Samples samples;
    double slowest = 0;
    for (std::size_t i = 0; i < mounts.size(); i += 20) {
      const AbsolutePath& target = mounts[i].request.target;
      const auto start = std::chrono::steady_clock::now();
      Unmount(target);
      while (kernel.StampAt(target) == 0) std::this_thread::sleep_for(Duration(1));
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      samples.Add(taken.count());
      slowest = std::max(slowest, taken.count());
    }
    PrintFigure(fmt::format("a lost mount is back, {}", when), samples);
    PrintAgainst("  median", samples.Median(), 0.1, "s");
    PrintAgainst("  slowest", slowest, 0.25, "s");
  };
  time_repairs("straight after the last one");

  const std::jthread storm([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      MountTmpfs(directory / "storm");
      Unmount(directory / "storm");
    }
  });
  constexpr std::chrono::seconds kStorm(10);
  const double before = CpuSecondsOf(daemon.pid());
  std::this_thread::sleep_for(kStorm);
  PrintAgainst("CPU in a storm of mounts",
               100 * (CpuSecondsOf(daemon.pid()) - before) / kStorm.count(), 2, "% of a core");
  time_repairs("in that storm");
}

}  // namespace
}  // namespace csi_shim::test
