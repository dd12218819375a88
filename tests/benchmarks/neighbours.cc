// One real mount through the daemon on a crowded or ailing node, against the same on an empty one.
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, neighbours) {
  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kMount);
  const BenchDriver hanging(directory, BenchDriver::Mode::kHang);
  const auto sample = [&](const BenchDaemon& daemon, Samples& samples) {
    for (const DesiredMount& mount : driver.Mounts(60)) {
      samples.Time([&] { daemon.MountAndUnmount(mount); });
    }
  };
  std::vector<DesiredMount> stuck = hanging.Mounts(500);
  for (DesiredMount& mount : stuck) mount.owner = "stuck";

  Samples empty;
  Samples crowded;
  Samples ailing;
  for (int round = 0; round < 3; ++round) {
    const BenchDaemon daemon(directory / fmt::format("root-{}", round));
    sample(daemon, empty);

    const AbsolutePath crowd = directory / "crowd";
    MountTmpfs(crowd);
    for (int number = 0; number < 5000; ++number) MountTmpfs(crowd / std::to_string(number));
    sample(daemon, crowded);
    Unmount(crowd);

    ASSERT_THAT(Must(daemon.api().Apply("stuck", stuck, false, std::chrono::seconds(1), {})),
                SizeIs(stuck.size()));
    sample(daemon, ailing);
  }
  PrintRatio("mount and unmount beside 5,000 mounts", crowded, "empty node", empty, 1.5);
  PrintRatio("beside 500 volumes whose driver hangs", ailing, "empty node", empty, 1.5);
}

}  // namespace
}  // namespace csi_shim::test
