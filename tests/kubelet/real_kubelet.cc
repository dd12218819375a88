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

void RealKubelet::SetUp() {
  SKIP_WITHOUT_ROOT();
  ClusterTest::SetUp();
  if (IsSkipped() || HasFatalFailure()) return;
  host_ = &cluster().AddHost("node-1", {.expands = false});
  Must(SystemDisk().MakeLink(RootAsKubeletHasIt(), "node-1"));
  Boot();
}

void RealKubelet::Boot() {
  node_.emplace(sandbox());
  StartKubelet();
}

void RealKubelet::CutPower() {
  node_.reset();
  kubelet_.reset();
  driver().Stop();
  for (const std::string& path : MountsUnder(host().layout().root()))
    umount2(path.c_str(), MNT_DETACH);
}

void RealKubelet::TearDown() {
  if (kubelet_ && HasFailure()) {
    constexpr std::size_t kShown = 6000;
    const std::string log = kubelet_->err();
    std::cerr << "--- kubelet\n" << log.substr(log.size() - std::min(log.size(), kShown));
  }
  if (node_) CutPower();
  ClusterTest::TearDown();
}

void RealKubelet::StopKubelet() {
  kubelet_.reset();
  ASSERT_TRUE(Eventually([&] { return !AcceptsConnections(host().layout().KubeletSocket()); }));
}

void RealKubelet::StartKubelet() {
  StopKubelet();
  driver().Start();
  kubelet_.emplace(node_.value().KubeletWords(host(), RootAsKubeletHasIt()));
  if (!Eventually([&] { return driver().IsRegistered() || !kubelet_->IsRunning(); },
                  std::chrono::minutes(2)) ||
      !kubelet_->IsRunning()) {
    throw std::runtime_error("kubelet did not register the driver: " + kubelet_->err());
  }
}

void RealKubelet::UnpublishAsRealDriversDo() {
  driver().Always(Rpc::kUnpublish, [](const Turn& turn) {
    const bool is_busy = umount(turn.call.target_path.c_str()) != 0 && errno == EBUSY;
    return is_busy ? Reply{Code::kInternal, "target is busy"} : turn.act();
  });
}

Json RealKubelet::CreatePod(const std::string& name, const std::string& claim, bool is_raw) {
  return cluster().Create(
      "/api/v1/namespaces/default/pods",
      fmt::format("{{metadata: {{name: {}}}, spec: {{nodeName: {}, hostNetwork: true, dnsPolicy: "
                  "Default, volumes: [{{name: data, "
                  "persistentVolumeClaim: {{claimName: {}}}}}], containers: "
                  "[{{name: app, image: 'localhost/app:1', {}}}]}}}}",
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
  return RunToEnd({"bash", "-o", "pipefail", "-c", line}, ShellEnvironment());
}

Words RealKubelet::ShellEnvironment() {
  return {"KUBECONFIG=" + cluster().AdminKubeconfig().str(), "HOME=" + sandbox().path().str(),
          fmt::format("PATH={}:{}:/usr/sbin:/usr/bin:/sbin:/bin", BuiltProgram(""),
                      ControlPlane::Asset(""))};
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
