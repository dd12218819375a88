#include "library/cluster_hooks.h"

namespace csi_shim {
namespace {

Error NeedsCluster(std::string_view what) {
  return Refused("{} from a Kubernetes cluster, which this process has not joined", what)
      .WithHint("leave it to the daemon that has joined it");
}

class OutsideCluster final : public Attacher {
 public:
  Result<NodeInfo> ThisNode(const Call& /*call*/) override {
    return NeedsCluster("its attachment comes");
  }

  Result<StringMap> Attach(const VolumeRequest& /*request*/, const std::string& /*node_id*/,
                           const Call& /*call*/) override {
    return NeedsCluster("its attachment comes");
  }

  // The daemon tells the cluster when it finds the record gone.
  Result<void> Detach(const VolumeId& /*volume*/, const std::string& /*node_id*/,
                      const Secrets& /*secrets*/, const Call& /*call*/) override {
    return {};
  }

  Result<std::map<std::string, bool>> AreAttached(const std::vector<VolumeRequest>& /*volumes*/,
                                                  const std::string& /*node_id*/,
                                                  const Call& /*call*/) override {
    return std::map<std::string, bool>();
  }
};

}  // namespace

std::shared_ptr<Attacher> ClusterHooks::AttacherOutsideCluster() {
  return std::make_shared<OutsideCluster>();
}

Result<Secrets> ClusterHooks::SecretsOutsideCluster(std::string_view /*reference*/,
                                                    SecretsUse use) {
  if (use == SecretsUse::kController) return Secrets();
  return NeedsCluster("its secrets come");
}

}  // namespace csi_shim
