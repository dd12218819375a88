#pragma once

#include <optional>

#include "fakes/findings.h"
#include "kube/cluster_test.h"
#include "kube/rig/kubelet_host.h"

namespace csi_shim::test {

// A real kubelet and containerd on a host of the cluster. Its root is behind a symlink. A pod, its
// claim, its PV and the handle share one name unless a test says otherwise.
class RealKubelet : public ClusterTest {
 protected:
  void SetUp() override;
  void TearDown() override;

  ClusterHost& host() { return *host_; }
  ScriptedDriver& driver() { return host_->driver(); }
  AbsolutePath RootAsKubeletHasIt() { return sandbox() / "kubelet"; }
  // In place of any that runs. Waits until the driver is registered.
  void StartKubelet();
  void StopKubelet();
  void CutPower();
  void Boot();
  Words OnNode(const Words& words) const { return node_.value().Inside(words); }

  // The scripted driver's own unmount is lazy, and so never busy.
  void UnpublishAsRealDriversDo();

  // The first does not wait. `is_raw` needs a volume of that mode.
  Json CreatePod(const std::string& name, const std::string& claim, bool is_raw = false);
  // Gives its target.
  AbsolutePath RunPod(const std::string& name, const std::string& claim = "");
  void AwaitRunning(const std::string& name);
  void DeletePod(const std::string& name) { cluster().Delete(PodPath(name), /*grace_seconds=*/30); }
  [[nodiscard]] bool KubeletLogs(std::string_view text);

  // A line of shell, with csi-shim and the administrator's kubectl.
  ProgramResult Shell(const std::string& line);
  Words ShellEnvironment();
  std::vector<Found> Examine(bool with_objects = false);
  // Expects one error or warning, runs its fix, and gives it.
  Found FixOnly(const testing::Matcher<const Found&>& expected, bool with_objects = false);
  // The pod is gone, kubelet has given the volume back, its data is whole, and doctor is content.
  void ExpectRecovered(const std::string& name);

 private:
  ClusterHost* host_ = nullptr;
  std::optional<KubeletHost> node_;
  std::optional<Background> kubelet_;
};

}  // namespace csi_shim::test
