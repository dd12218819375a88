// The syncs of a `csi-shim mount` and its `umount` with attach, on a root that is in use.
#include <algorithm>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "fakes/scripted_driver.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, syncs) {
  SKIP_UNLESS(IsOnPath("strace"), "it needs strace on PATH");
  const Sandbox sandbox;
  const ScriptedDriver driver(sandbox / "csi.sock", sandbox / "storage", {.attaches = true});
  const auto syncs_of = [&](const Words& arguments) {
    const AbsolutePath trace = sandbox / "trace";
    const Words strace = {"strace", "-fqqz",    "--signal=none", "--trace=/sync$,syncfs",
                          "-o",     trace.str()};
    EXPECT_THAT(RunToEnd(strace + ShimWords(sandbox / "root", arguments)), Exits(0));
    return static_cast<double>(std::ranges::count(ReadText(trace), '\n'));
  };
  const auto mount = [&](const std::string& volume) {
    return syncs_of({"mount", volume, (sandbox / volume).str(), "--endpoint", driver.endpoint()});
  };
  mount("neighbour");
  const double up = mount("volume");
  const double down = syncs_of({"umount", (sandbox / "volume").str()});
  PrintAgainst("mount and umount with attach", up + down, 16, "syncs");
}

}  // namespace
}  // namespace csi_shim::test
