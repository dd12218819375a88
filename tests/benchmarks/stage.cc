// Stage and unstage through the library, against the floor.
#include <sys/resource.h>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/floor.h"
#include "benchmarks/rig/programs.h"
#include "csi_shim/node.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, stage) {
  constexpr int kAtOnce = 1000;
  // Each volume that is being worked on holds a descriptor for its lock.
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);

  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kIdle);
  const Floor floor(directory / "floor", driver.socket(), driver.name());
  const Node node = Must(Node::Open(
      {.root = (directory / "root").str(), .drivers = {{driver.name(), {driver.endpoint()}}}}));
  const auto volume = [&](int number) { return VolumeId{driver.name(), std::to_string(number)}; };
  const auto by_library = [&](int number) {
    Must(node.UnmountDevice(Must(node.MountDevice(volume(number)))));
  };
  const auto by_floor = [&](int number) {
    floor.Stage(volume(number));
    floor.Unstage(volume(number));
  };

  Samples ours;
  Samples bare;
  for (int number = 0; number < 1000; ++number) {
    ours.Time([&] { by_library(number); });
    bare.Time([&] { by_floor(number); });
  }
  PrintRatio("stage and unstage, one at a time", ours, "floor", bare, 1.1);

  ours = bare = {};
  for (int round = 0; round < 11; ++round) {
    ours.Time([&] { InParallel(kAtOnce, kAtOnce, by_library); });
    bare.Time([&] { InParallel(kAtOnce, kAtOnce, by_floor); });
  }
  PrintRatio("stage and unstage, 1,000 at once", ours, "floor", bare, 1.2);
  EXPECT_THAT(Must(node.VolumesInUse()).volumes, IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
