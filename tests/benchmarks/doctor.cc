// The CPU time that doctor needs for a healthy kubelet's root of real mounts, at two sizes.
#include "doctor/doctor.h"

#include <sys/resource.h>

#include <algorithm>

#include "os/kernel_mounts.h"
#include "os/system_clock.h"
#include "os/system_disk.h"
#include "os/system_host.h"
#include "store/staging_record.h"
#include "support/expect.h"
#include "support/sandbox.h"
#include "volume/kubelet_layout.h"

namespace csi_shim::test {
namespace {

// Doctor asks each driver once, however many volumes it has, and reads no secret.
class AnsweringDrivers final : public DriverSource, public SecretsSource {
 public:
  Result<std::shared_ptr<Driver>> FindDriver(const DriverQuery&, const Call&) override {
    return nullptr;
  }
  Result<std::shared_ptr<Attacher>> FindAttacher(const DriverQuery&, const Call&) override {
    return nullptr;
  }
  Result<std::shared_ptr<Provisioner>> FindProvisioner(const DriverQuery&, const Call&) override {
    return nullptr;
  }
  Result<Secrets> Read(const VolumeId&, SecretsUse, std::string_view) override { return Secrets(); }
};

// Five mounts: a filesystem of its own at the staging path, three pods' targets and a subPath.
void AddVolumeWithPods(const Layout& layout, int number) {
  const VolumeId volume = {"disk.example", fmt::format("vol-{}", number)};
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

// User and system time, with that of the children that probe the mounts.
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

// The median of five runs, each of which reads the mount table afresh.
double MeasureDoctor(const Layout& layout, int volumes) {
  std::vector<double> runs;
  for (int run = 0; run < 5; ++run) {
    const double start = CpuSecondsSoFar();
    StateRoot root(layout, SystemDisk(), SystemClock(), "boot");
    const KernelMounts mounts;
    SystemHost host;
    AnsweringDrivers drivers;
    const auto diagnosis = Must(doctor::Examine({root, mounts, host, drivers, drivers}, {}, {}));
    runs.push_back(CpuSecondsSoFar() - start);
    EXPECT_EQ(diagnosis.volumes, volumes);
    EXPECT_EQ(diagnosis.findings.size(), 0U);
  }
  std::ranges::sort(runs);
  fmt::print("doctor: {} volumes among {} mounts: {:.3f} s of CPU (from {:.3f} to {:.3f})\n",
             volumes, MountsUnder(layout.root()).size(), runs[2], runs.front(), runs.back());
  return runs[2];
}

TEST(Benchmark, doctor) {
  const Sandbox sandbox;
  const Layout layout(sandbox / "kubelet");
  std::vector<double> seconds;
  int made = 0;
  for (const int volumes : {1000, 10000}) {
    for (; made < volumes; ++made) AddVolumeWithPods(layout, made);
    seconds.push_back(MeasureDoctor(layout, volumes));
  }
  fmt::print("doctor: ten times as many take {:.1f} times as long\n", seconds[1] / seconds[0]);
  EXPECT_LT(seconds[0], 1.0);
  EXPECT_LE(seconds[1], 12 * seconds[0]);
}

}  // namespace
}  // namespace csi_shim::test
