// The CPU time that doctor needs for a healthy kubelet's root of real mounts, at two sizes, and
// what it costs to keep it running.
#include "doctor/doctor.h"

#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "store/kubelet_layout.h"
#include "store/staging_record.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

// Five mounts: a filesystem of its own at the staging path, three pods' targets and a subPath.
void AddVolumeWithPods(const Layout& layout, int number) {
  const VolumeId volume = {"idle.example", fmt::format("vol-{}", number)};
  const AbsolutePath staging = layout.StagingPath(Must(VolumeKey::Of(volume)));
  WriteText(RecordBeside(staging), EncodeStagingRecord(volume));
  MountTmpfs(staging);
  for (int replica = 0; replica < 3; ++replica) {
    const PodUse use = FilesystemUse(layout, fmt::format("pod-{}-{}", number / 10, replica),
                                     "pv-" + volume.handle);
    WriteText(use.record_file, EncodeStagingRecord(volume));
    BindMount(staging, use.target);
    if (replica == 0) BindMount(use.target, use.binds / "app/0");
  }
}

// User and system time, with that of the children that probe the mounts. CpuSecondsOf counts
// theirs in ticks of 10 ms, which is too coarse for one run.
double CpuSecondsSoFar() {
  std::chrono::duration<double> total{};
  for (const auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
    rusage usage = {};
    getrusage(who, &usage);
    for (const timeval& time : {usage.ru_utime, usage.ru_stime}) {
      total += std::chrono::seconds(time.tv_sec) + std::chrono::microseconds(time.tv_usec);
    }
  }
  return total.count();
}

// Each run reads the mount table afresh.
Samples MeasureDoctor(const Layout& layout, const BenchDriver& driver, int volumes) {
  Samples runs;
  for (int run = 0; run < 5; ++run) {
    const double start = CpuSecondsSoFar();
    const auto engine = Must(Engine::Open(layout.root().str(), {}));
    const auto diagnosis = Must(doctor::Examine(*engine, {.endpoints = {driver.endpoint()}}, {}));
    runs.Add(CpuSecondsSoFar() - start);
    EXPECT_EQ(diagnosis.volumes, volumes);
    EXPECT_EQ(diagnosis.findings.size(), 0U);
  }
  return runs;
}

// Examinations follow each other faster than by default, and each counts for a minute.
void MeasureWatch(const Layout& layout, const BenchDriver& driver) {
  constexpr int kSeconds = 15;
  Background doctor(ShimWords(layout.root(), {"doctor", "--endpoint", driver.endpoint(),
                                              "--every=1s", "--listen=127.0.0.1:9818"}));
  ASSERT_TRUE(Eventually([&] { return !doctor.out().empty(); }));
  const double before = CpuSecondsOf(doctor.pid());
  std::this_thread::sleep_for(std::chrono::seconds(kSeconds));
  const double cpu = CpuSecondsOf(doctor.pid()) - before;
  PrintAgainst("doctor --listen with 200 volumes", 100 * cpu / (kSeconds - cpu) / 60, 1,
               "% of a core");
  PrintAgainst("  resident", ResidentMebibytesOf(doctor.pid()), 50, "MiB");
  EXPECT_THAT(doctor.Stop(SIGTERM), ExitsSaying(0, "200 volumes"));
}

TEST(Benchmark, doctor) {
  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kIdle);
  const Sandbox sandbox;
  const Layout layout(sandbox / "kubelet");
  std::vector<Samples> cpu;
  int made = 0;
  for (; made < 200; ++made) AddVolumeWithPods(layout, made);
  MeasureWatch(layout, driver);
  for (const int volumes : {1000, 10000}) {
    for (; made < volumes; ++made) AddVolumeWithPods(layout, made);
    cpu.push_back(MeasureDoctor(layout, driver, volumes));
  }
  PrintFigure("CPU for doctor on 1,000 volumes among 5,000 mounts", cpu[0]);
  PrintAgainst("  median", cpu[0].Median(), 1, "s");
  PrintRatio("on ten times as many", cpu[1], "1,000", cpu[0], 12);
  EXPECT_LT(cpu[0].Median(), 1.0);
  EXPECT_LE(cpu[1].Median(), 12 * cpu[0].Median());
}

}  // namespace
}  // namespace csi_shim::test
