// Doctor's memory and time for the objects of a large cluster, in which every pod has a volume.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"

namespace csi_shim::test {
namespace {

std::vector<nlohmann::json> ObjectsOfPod(int number) {
  const std::string pod = fmt::format("orders-database-{}", number);
  const std::string uid = Sha256Hex(pod).substr(0, 36);
  const std::string node = fmt::format("worker-{}.zone-a.cluster.example", number / 100);
  const std::string pv = "pvc-" + uid;
  const auto object = [&](const char* kind, const std::string& name, const nlohmann::json& spec) {
    return nlohmann::json{
        {"kind", kind},
        {"metadata", {{"name", name}, {"namespace", "shop-production"}, {"uid", uid}}},
        {"spec", spec},
        {"status", {{"phase", "Running"}, {"attached", true}}}};
  };
  // Most of a real pod is of no use to doctor.
  const std::vector<nlohmann::json> environment(60, {{"name", "SETTING"}, {"value", uid}});
  const nlohmann::json volume = {{"name", "data"}, {"persistentVolumeClaim", {{"claimName", pod}}}};
  return {
      object("Pod", pod,
             {{"nodeName", node}, {"containers", {{{"env", environment}}}}, {"volumes", {volume}}}),
      object("PersistentVolumeClaim", pod, {{"volumeName", pv}}),
      object("PersistentVolume", pv,
             {{"csi", {{"driver", "disk.csi.example"}, {"volumeHandle", uid}}},
              {"claimRef", {{"namespace", "shop-production"}, {"name", pod}}}}),
      object("VolumeAttachment", "csi-" + Sha256Hex(pv),
             {{"attacher", "disk.csi.example"},
              {"nodeName", node},
              {"source", {{"persistentVolumeName", pv}}}})};
}

TEST(Benchmark, objects) {
  const DiskDirectory directory;
  std::ofstream file((directory / "objects.json").str());
  const char* separator = R"({"items": [)";
  for (int number = 0; number < 50'000; ++number) {
    for (const auto& object : ObjectsOfPod(number))
      file << std::exchange(separator, ",") << object.dump(4);
  }
  file << "]}" << std::flush;
  // So that all of them are compared, one pod is on this node.
  MakeDirectory(directory / "root/pods" / Sha256Hex("orders-database-0").substr(0, 36));

  Samples runs;
  double mebibytes = 0;
  for (int run = 0; run < 3; ++run) {
    runs.Time([&] {
      Background doctor(ShimWords(directory / "root",
                                  {"doctor", "--objects", (directory / "objects.json").str()}));
      // Only the raw call gives one child's usage and leaves it to be reaped.
      siginfo_t ending = {};
      rusage usage = {};
      ASSERT_EQ(syscall(SYS_waitid, P_PID, doctor.pid(), &ending, WEXITED | WNOWAIT, &usage), 0);
      mebibytes = std::max(mebibytes, static_cast<double>(usage.ru_maxrss) / 1024);
      EXPECT_THAT(doctor.Finish(), ExitsSaying(0, "0 errors"));
    });
  }
  PrintFigure(fmt::format("doctor on {} MiB of objects for 50,000 pods", file.tellp() >> 20U),
              runs);
  PrintAgainst("  peak memory", mebibytes, 256, "MiB");
  EXPECT_LT(mebibytes, 256);
}

}  // namespace
}  // namespace csi_shim::test
