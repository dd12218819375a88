// A daemon's start among 1,000 healthy volumes with real mounts, after a kill.
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "fakes/scripted_driver.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, restart) {
  const DiskDirectory directory;
  ScriptedDriver driver(directory / "csi.sock", directory / "storage");
  std::vector<DesiredMount> mounts;
  for (int number = 0; number < 1000; ++number) {
    const std::string handle = std::to_string(number);
    mounts.push_back({{{driver.name(), handle}, directory / "targets" / handle},
                      {driver.endpoint()},
                      "default"});
  }
  std::optional<BenchDaemon> daemon(directory / "root");
  daemon->Apply(mounts);
  driver.ClearJournal();

  Samples samples;
  for (int round = 0; round < 9; ++round) {
    daemon.reset();
    samples.Time([&] { daemon.emplace(directory / "root"); });
    daemon->Apply(mounts);  // It returns once each volume has had a look.
  }
  PrintFigure("restart with 1,000 volumes until ready", samples);
  PrintAgainst("  median", samples.Median(), 0.5, "s");
  PrintAgainst("  repeated", static_cast<double>(driver.Changes().size()), 0, "calls");
}

}  // namespace
}  // namespace csi_shim::test
