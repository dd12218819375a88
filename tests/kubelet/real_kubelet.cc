#include "kubelet/real_kubelet.h"

#include <sys/mount.h>

#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "doctor/objects.h"
#include "os/system_disk.h"
#include "os/unix_socket.h"

namespace csi_shim::test {
namespace {

// Kubelet writes sysctls, cgroups and /var/lib, none of which may reach the machine.
constexpr const char* kIsolation = R"(
  for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done
  findmnt -rno TARGET -t cgroup,cgroup2 | xargs -n 1 mount -o remount,bind,ro
  mount --bind -o ro /proc/sys /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
      kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo ${setting#*=} >/run/${setting##*/}
    mount --bind /run/${setting##*/} /proc/sys/${setting%=*}
  done
  mount --bind /dev/null /dev/kmsg
  exec "$@")";

constexpr const char* kConfig = R"(apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {{webhook: {{enabled: false}}}}
authorization: {{mode: AlwaysAllow}}
cgroupsPerQOS: false
enforceNodeAllocatable: []
enableServer: false
healthzPort: 0
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {{memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}}
imageGCHighThresholdPercent: 100
nodeStatusUpdateFrequency: 1s
resolvConf: ""
containerRuntimeEndpoint: unix://{0}/runtime.sock
podLogsDir: {0}/logs
volumePluginDir: {0}/flex
)";

}  // namespace

void RealKubelet::SetUp() {
  SKIP_WITHOUT_ROOT();
  ClusterTest::SetUp();
  if (IsSkipped() || HasFatalFailure()) return;
  ASSERT_EQ(mount(nullptr, sandbox().path().c_str(), nullptr, MS_SHARED, nullptr), 0);
  host_ = &cluster().AddHost("node-1", {.expands = false});
  Must(SystemDisk().MakeLink(RootAsKubeletHasIt(), "node-1"));
  runtime_.emplace(sandbox() / "runtime.sock");
  WriteText(sandbox() / "kubelet.yaml", fmt::format(kConfig, sandbox().path()));
  StartKubelet();
}

void RealKubelet::TearDown() {
  if (kubelet_ && HasFailure()) {
    constexpr std::size_t kShown = 6000;
    std::string log;
    const std::string all = kubelet_->err();
    for (const std::string_view line : Split(all, '\n')) {
      // Its network has no address.
      if (line.find("can't get ip address") == line.npos) log += fmt::format("{}\n", line);
    }
    std::cerr << "--- kubelet\n" << log.substr(log.size() - std::min(log.size(), kShown));
  }
  if (kubelet_) StopKubelet();
  ClusterTest::TearDown();
}

void RealKubelet::StopKubelet() {
  kubelet_.reset();
  ASSERT_TRUE(Eventually([&] { return !AcceptsConnections(host().layout().KubeletSocket()); }));
}

void RealKubelet::StartKubelet() {
  StopKubelet();
  driver().Start();
  // The cluster has put us in a network of our own already.
  const Words apart = {"unshare",     "--mount", "--propagation=unchanged",
                       "--ipc",       "--uts",   "--cgroup",
                       "--pid",       "--fork",  "--kill-child",
                       "--mount-proc"};
  kubelet_.emplace(apart + Words{"sh", "-ec", kIsolation, "sh", ControlPlane::Asset("kubelet")} +
                   Words{"--config", (sandbox() / "kubelet.yaml").str(),
                         "--root-dir=" + RootAsKubeletHasIt().str(), "--kubeconfig",
                         host().kubeconfig().str(), "--hostname-override", host().name()});
  if (!Eventually([&] { return driver().IsRegistered() || !kubelet_->IsRunning(); },
                  std::chrono::minutes(2)) ||
      !kubelet_->IsRunning()) {
    throw std::runtime_error("kubelet did not register the driver: " + kubelet_->err());
  }
}

Json RealKubelet::CreatePod(const std::string& name, const std::string& claim, bool is_raw) {
  return cluster().Create("/api/v1/namespaces/default/pods",
                          fmt::format("{{metadata: {{name: {}}}, spec: {{nodeName: {}, dnsPolicy: "
                                      "Default, volumes: [{{name: data, "
                                      "persistentVolumeClaim: {{claimName: {}}}}}], containers: "
                                      "[{{name: app, image: 'app:1', {}}}]}}}}",
                                      name, host().name(), claim,
                                      is_raw ? "volumeDevices: [{name: data, devicePath: /disk}]"
                                             : "volumeMounts: [{name: data, mountPath: /data}]"));
}

void RealKubelet::AwaitRunning(const std::string& name) {
  const auto runs = [&] {
    return kube::TextAt(cluster().Get(PodPath(name)), "status.phase") == "Running";
  };
  if (!cluster().EventuallyFor(cluster().Get(PodPath(name)), runs))
    throw std::runtime_error(name + " did not start");
}

AbsolutePath RealKubelet::RunPod(const std::string& name, const std::string& claim) {
  if (claim.empty()) cluster().AddVolume(name);
  const std::string& volume = claim.empty() ? name : claim;
  const Json pod = CreatePod(name, volume);
  AwaitRunning(name);
  return host().TargetOf(pod, volume);
}

bool RealKubelet::KubeletLogs(std::string_view text) {
  return Eventually([&] { return kubelet_->err().find(text) != std::string::npos; });
}

ProgramResult RealKubelet::Shell(const std::string& line) {
  return RunFix(
      {.fix = fmt::format("PATH=$PATH:{}; set -o pipefail; {}",
                          ShellQuoted(ControlPlane::Asset("")), line)},
      {"KUBECONFIG=" + cluster().AdminKubeconfig().str(), "HOME=" + sandbox().path().str()});
}

std::vector<Found> RealKubelet::Examine(bool with_objects) {
  const std::string doctor = fmt::format("csi-shim --root {} --pod-logs {} doctor --json",
                                         host().layout().root(), sandbox() / "logs");
  return FindingsOf(Shell(
      with_objects ? fmt::format("{} | {} --objects -", doctor::kGetObjects, doctor) : doctor));
}

Found RealKubelet::FixOnly(const testing::Matcher<const Found&>& expected, bool with_objects) {
  std::vector<Found> faults;
  const auto has_fault = [&] {
    faults = Examine(with_objects);
    std::erase_if(faults, [](const Found& found) { return found.severity == "info"; });
    return !faults.empty();
  };
  if (!Eventually(has_fault)) throw std::runtime_error("doctor finds nothing");
  EXPECT_THAT(faults, ElementsAre(expected));
  EXPECT_THAT(Shell(faults[0].fix), Exits(0)) << faults[0].fix;
  return faults[0];
}

void RealKubelet::ExpectRecovered(const std::string& name) {
  EXPECT_TRUE(PodGoes(name));
  EXPECT_TRUE(IsGivenBack(host(), name));
  EXPECT_THAT(host().MountsOf(name), IsEmpty());
  EXPECT_EQ(ReadText(driver().DirectoryOf(name) / kCanary), name);
  // Kubelet removes the pod's empty directories at its next housekeeping.
  EXPECT_TRUE(Eventually([&] { return Examine().empty(); })) << testing::PrintToString(Examine());
}

}  // namespace csi_shim::test
