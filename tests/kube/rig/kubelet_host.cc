#include "kube/rig/kubelet_host.h"

#include "base/version.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

constexpr const char* kKubeletConfig = R"(apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {{webhook: {{enabled: false}}, anonymous: {{enabled: true}}}}
authorization: {{mode: AlwaysAllow}}
cgroupsPerQOS: false
enforceNodeAllocatable: []
healthzPort: 0
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {{memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}}
imageGCHighThresholdPercent: 100
nodeStatusUpdateFrequency: 1s
resolvConf: ""
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: {0}/flex
)";

Words SetupWords(const Sandbox& sandbox) {
  const char* image = std::getenv("CSI_SHIM_TEST_IMAGE");
  return {InCheckout("tests/kube/rig/node-setup").str(), sandbox.path().str(),
          BuiltProgram("csi-shim"), std::string(Version()), image == nullptr ? "" : image};
}

}  // namespace

KubeletHost::KubeletHost(const Sandbox& sandbox)
    : NestedHost(sandbox, Network::kOurs, R"("$@")", SetupWords(sandbox)),
      config_(sandbox / "kubelet.yaml") {
  WriteText(config_, fmt::format(kKubeletConfig, sandbox.path()));
}

Words KubeletHost::KubeletWords(const ClusterHost& host, const AbsolutePath& root) const {
  return Inside({ControlPlane::Asset("kubelet"), "--config", config_.str(),
                 "--root-dir=" + root.str(), "--kubeconfig", host.kubeconfig().str(),
                 "--hostname-override", host.name(), "--node-ip=192.0.2.1"});
}

}  // namespace csi_shim::test
