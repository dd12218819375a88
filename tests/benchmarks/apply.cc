// A set of 1,000 volumes through the daemon, against the floor.
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/floor.h"
#include "benchmarks/rig/programs.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, apply) {
  constexpr int kVolumes = 1000;
  constexpr int kCallsAtOnce = 64;  // As the daemon makes to one driver.
  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kIdle);
  const Floor floor(directory / "floor", driver.socket(), driver.name());
  const BenchDaemon daemon(directory / "root");
  const std::vector<DesiredMount> mounts = driver.Mounts(kVolumes);
  Samples up;
  Samples down;
  Samples bare_up;
  Samples bare_down;
  for (int round = 0; round < 7; ++round) {
    up.Time([&] { daemon.Apply(mounts); });
    ASSERT_THAT(Must(daemon.api().VolumesInUse({})).volumes, SizeIs(kVolumes));
    down.Time([&] { daemon.Apply({}); });
    bare_up.Time(
        [&] { InParallel(kCallsAtOnce, kVolumes, [&](int i) { floor.Mount(mounts[i]); }); });
    bare_down.Time(
        [&] { InParallel(kCallsAtOnce, kVolumes, [&](int i) { floor.Unmount(mounts[i]); }); });
  }
  PrintRatio("apply of 1,000 until all are published", up, "floor", bare_up, 1.2);
  PrintRatio("and back to none", down, "floor", bare_down, 1.2);
}

}  // namespace
}  // namespace csi_shim::test
