// How the daemon takes part in a Kubernetes cluster.
#include "daemon/daemon.h"
#include "kube/cluster_member.h"

namespace csi_shim {
namespace {

kube::RegisteredDrivers AskRegisteredDrivers(DriverRegistry& registry, DriverDirectory& directory,
                                             const Call& call) {
  const Call brief = AtMost(call, std::chrono::seconds(10));
  // A driver that the registry has not come to yet must not be taken for one that has left.
  registry.AwaitFirstScan(brief);
  kube::RegisteredDrivers drivers;
  for (const Registration& registration : registry.List()) {
    const auto plugin = directory.FindPlugin({.name = registration.name}, brief);
    drivers.emplace(registration.name, plugin ? plugin->ThisNode(brief) : plugin.error());
  }
  return drivers;
}

}  // namespace

void Daemon::RouteToCluster(EngineOptions& wiring) {
  wiring.node_name = options_.cluster.value().node_name;
  wiring.drivers.cluster.attacher = [this] { return cluster_->attacher(); };
  wiring.drivers.cluster.secrets = [this](std::string_view reference, SecretsUse use) {
    return cluster_->ReadSecrets(reference, use);
  };
  wiring.hooks.on_in_use = [this, next = wiring.hooks.on_in_use](const VolumeId& volume,
                                                                 const VolumeState& state) {
    const Result<void> attached = cluster_->BeforeStage(volume, state);
    return attached ? next(volume, state) : attached;
  };
}

Result<void> Daemon::PrepareCluster(const kube::Membership& membership) {
  kube::MemberParts parts = {
      .mounter = engine_->mounter(),
      .desired = *desired_,
      .feed = feed_,
      .registered_drivers =
          [this](const Call& call) {
            return AskRegisteredDrivers(*registry_, engine_->drivers(), call);
          },
      .wake = [this](const VolumeKey& key) { Enqueue(key, OnBackoff::kReset); },
      .resync_period = options_.resync_period};
  cluster_ = std::make_shared<kube::ClusterMember>(membership, std::move(parts));
  return cluster_->CheckNode({.timeout = std::chrono::seconds(10)});
}

}  // namespace csi_shim
