// How soon a daemon with 1,000 real mounts has a lost one back, and what others' mounts cost it.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <future>
#include <thread>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "os/kernel_mounts.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

// For this thread and all that it starts: no fanotify, and no system call newer than Linux 5.8.
void PassForOlderKernel() {
  auto rules =
      std::to_array<sock_filter>({BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fanotify_init, 1, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_faccessat2, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)});
  const sock_fprog program = {rules.size(), rules.data()};
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

void MeasureRepairs() {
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

TEST(Benchmark, repair) {
  MeasureRepairs();
  std::puts("As on an older kernel:");
  std::async(std::launch::async, [] {
    PassForOlderKernel();
    MeasureRepairs();
  }).get();
}

}  // namespace
}  // namespace csi_shim::test
