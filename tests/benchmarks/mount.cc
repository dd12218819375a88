// One mount and its unmount through the daemon's API, against the floor.
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/floor.h"
#include "benchmarks/rig/programs.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, mount) {
  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kIdle);
  const Floor floor(directory / "floor", driver.socket(), driver.name());
  const BenchDaemon daemon(directory / "root");
  Samples ours;
  Samples bare;
  for (const DesiredMount& mount : driver.Mounts(500)) {
    ours.Time([&] { daemon.MountAndUnmount(mount); });
    bare.Time([&] {
      floor.Mount(mount);
      floor.Unmount(mount);
    });
  }
  PrintRatio("mount and unmount through the API", ours, "floor", bare, 1.2);
  EXPECT_THAT(Must(daemon.api().List({})), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
