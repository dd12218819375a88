#pragma once

#include "fakes/nested_host.h"
#include "kube/rig/cluster.h"

namespace csi_shim::test {

// A nested host with containerd and the tests' images, on which a real kubelet can run.
class KubeletHost : public NestedHost {
 public:
  explicit KubeletHost(const Sandbox& sandbox);

  // The words that run `host`'s kubelet there, which spells its root as `root`.
  Words KubeletWords(const ClusterHost& host, const AbsolutePath& root) const;

 private:
  AbsolutePath config_;
};

}  // namespace csi_shim::test
