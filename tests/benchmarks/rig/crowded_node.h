#pragma once

#include "benchmarks/rig/programs.h"
#include "model/layout.h"

namespace csi_shim::test {

// A root with many volumes that are really mounted, and a built-in driver beside it for one more.
class CrowdedNode {
 public:
  // The daemon has mounted the volumes, and the volume plugin has adopted them; or else they are
  // laid out as a kubelet does it, ten to a pod.
  CrowdedNode(bool is_kubelets, int volumes);

  const AbsolutePath& root() const { return layout_.root(); }
  const BenchDriver& driver() const { return driver_; }
  const std::vector<DesiredMount>& mounts() const { return mounts_; }
  std::string LoopEndpoint() const { return "unix://" + (directory_ / "loop.sock").str(); }
  AbsolutePath operator/(std::string_view relative) const { return directory_ / relative; }

  // With the volume plugin.
  BenchDaemon StartDaemon() const;
  // Throws unless the plugin's answer is OK.
  void Post(std::string_view call, std::string_view json) const;

 private:
  void LayOutAsKubelet() const;

  DiskDirectory directory_;
  Layout layout_;
  BenchDriver driver_;
  Background loop_driver_;
  std::vector<DesiredMount> mounts_;
};

}  // namespace csi_shim::test
