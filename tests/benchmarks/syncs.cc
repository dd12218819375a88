// The syncs of a `csi-shim mount` and its `umount` with attach, on a root that is in use.
#include <algorithm>

#include "base/text.h"
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "fakes/scripted_driver.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

// The lines that strace prints for one mount and unmount, and that `counts` accepts.
double CountSystemCalls(
    const std::function<bool(std::string_view line, const AbsolutePath& root)>& counts) {
  const Sandbox sandbox;
  const ScriptedDriver driver(sandbox / "csi.sock", sandbox / "storage", {.attaches = true});
  const auto count_in = [&](const Words& arguments) {
    const AbsolutePath trace = sandbox / "trace";
    const Words strace = {"strace", "-fqqy", "--signal=none", "--trace=!execve",
                          "-s0",    "-o",    trace.str()};
    EXPECT_THAT(RunToEnd(strace + ShimWords(sandbox / "root", arguments)), Exits(0));
    const std::string text = ReadText(trace);
    return static_cast<double>(std::ranges::count_if(
        Split(text, '\n'), [&](std::string_view line) { return counts(line, sandbox / "root"); }));
  };
  const auto mount = [&](const std::string& volume) {
    return count_in({"mount", volume, (sandbox / volume).str(), "--endpoint", driver.endpoint()});
  };
  mount("neighbour");
  const double up = mount("volume");
  return up + count_in({"umount", (sandbox / "volume").str()});
}

TEST(Benchmark, syncs) {
  SKIP_UNLESS(IsOnPath("strace"), "it needs strace on PATH");
  const auto is_under_root = [](std::string_view line, const AbsolutePath& root) {
    return line.find(root.str()) != std::string_view::npos;
  };
  const auto is_sync = [&](std::string_view line, const AbsolutePath& root) {
    return is_under_root(line, root) && (line.find("sync(") != std::string_view::npos ||
                                         line.find("O_DSYNC") != std::string_view::npos);
  };
  PrintAgainst("mount and umount with attach", CountSystemCalls(is_sync), 16, "syncs");
  PrintAgainst("the same, under the root", CountSystemCalls(is_under_root), 180, "system calls");
}

}  // namespace
}  // namespace csi_shim::test
