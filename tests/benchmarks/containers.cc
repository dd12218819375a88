// What the search for holders costs on a node with 100 containers and an agent that sees all of /.
#include <list>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "support/container.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, containers) {
  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kMount);
  const AbsolutePath host = directory / "host";
  MakeDirectory(host);
  const std::list<Container> containers(100);
  int roots = 0;
  const auto cpu_to_release = [&](int volumes) {
    const BenchDaemon daemon(directory / fmt::format("root-{}", ++roots));
    daemon.Apply(driver.Mounts(volumes));
    const Container agent(R"(mount --rbind / "$1")", {host.str()}, "slave");
    const double before = CpuSecondsOf(daemon.pid());
    daemon.Apply({});
    return CpuSecondsOf(daemon.pid()) - before;
  };
  Samples small;
  Samples large;
  for (int round = 0; round < 3; ++round) {
    small.Add(cpu_to_release(100));
    large.Add(cpu_to_release(1000));
  }
  PrintRatio("CPU to release 1000 real mounts beside 100 containers", large, "100", small, 12);
}

}  // namespace
}  // namespace csi_shim::test
