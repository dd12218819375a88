#include "kube/rig/cluster.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "kube/wire.h"

namespace csi_shim::test {
namespace {

// The controller can take a minute to notice that a pod has gone.
constexpr Duration kControllerPatience = std::chrono::minutes(3);

std::string InDefault(std::string_view resource, std::string_view name = "") {
  return kube::PathOf(kube::kCoreApi, resource, name, "default");
}

}  // namespace

std::string PodPath(const std::string& name) { return InDefault("pods", name); }

std::string NodePath(const ClusterHost& host) {
  return kube::PathOf(kube::kCoreApi, "nodes", host.name());
}

ClusterHost::ClusterHost(std::string name, const AbsolutePath& sandbox, AbsolutePath kubeconfig,
                         const DriverSetup& setup)
    : name_(std::move(name)),
      layout_(sandbox / name_),
      kubeconfig_(std::move(kubeconfig)),
      driver_(sandbox / (name_ + ".sock"), sandbox / "storage", setup) {
  MakeDirectory(layout_.Registrations());
  driver_.Register(layout_.Registrations());
}

ClusterHost::~ClusterHost() {
  Kill();
  if (!testing::Test::HasFailure() && std::uncaught_exceptions() == 0) return;
  std::cerr << "--- " << name_ << "\n" << earlier_logs_;
}

Words ClusterHost::ServeWords() const {
  return ShimWords(layout_.root(),
                   {"serve", "--kubeconfig", kubeconfig_.str(), "--node-name", name_});
}

void ClusterHost::Start(const Words& words, const Words& environment) {
  Kill();
  words_ = words;
  daemon_.emplace(words_, environment);
}

void ClusterHost::Kill() {
  if (!daemon_) return;
  if (!daemon_->IsRunning()) {
    EXPECT_THAT(daemon_->Finish(), Exits(0));
  }
  earlier_logs_ += daemon_->err() + "(killed)\n";
  daemon_.reset();
}

AbsolutePath ClusterHost::TargetOf(const Json& pod, const std::string& volume) const {
  return layout_.root() / fmt::format("pods/{}/volumes/kubernetes.io~csi/{}/mount",
                                      kube::TextAt(pod, "metadata.uid"), volume);
}

AbsolutePath ClusterHost::StagingOf(const std::string& volume) const {
  return layout_.StagingPath(Must(VolumeKey::Of({kClusterDriver, volume})));
}

Words ClusterHost::MountsOf(const std::string& volume) const {
  Words mounts = MountsUnder(layout_.root());
  std::erase_if(mounts, [&](const std::string& path) {
    return path != StagingOf(volume).str() && !path.ends_with("~csi/" + volume + "/mount") &&
           !path.ends_with("~csi/" + volume);
  });
  return mounts;
}

Cluster::Cluster(const Sandbox& sandbox)
    : ControlPlane(sandbox / "control-plane"), sandbox_(sandbox.path()) {}

Cluster::~Cluster() {
  attacher_.reset();
  for (ClusterHost& host : hosts_) {
    host.Kill();
    host.driver().Stop();
  }
}

void Cluster::StartAttaching() {
  StartController();
  attacher_.emplace(admin(), std::bind_front(&Cluster::OnController, this));
}

void Cluster::OnController(const std::string& volume, const std::string& node_id, bool attach) {
  const std::lock_guard lock(mutex_);
  const auto holder = attached_to_.find(volume);
  const bool is_elsewhere = holder != attached_to_.end() && holder->second != node_id;
  if (attach && is_elsewhere) breaches_.push_back(volume + " was attached to two hosts");
  if (attach) attached_to_[volume] = node_id;
  if (attach || is_elsewhere) return;
  attached_to_.erase(volume);
  for (const ClusterHost& host : hosts_) {
    if (node_id != "id-" + host.name()) continue;
    for (const std::string& path : host.MountsOf(volume)) {
      breaches_.push_back(fmt::format("{} was detached while mounted at {}", volume, path));
    }
  }
}

void Cluster::OnStage(const ClusterHost& host, const std::string& volume) {
  const std::lock_guard lock(mutex_);
  const auto holder = attached_to_.find(volume);
  if (attacher_ && (holder == attached_to_.end() || holder->second != "id-" + host.name())) {
    breaches_.push_back(fmt::format("{} was staged on {}, unattached", volume, host.name()));
  }
  for (const ClusterHost& other : hosts_) {
    if (&other == &host || other.MountsOf(volume).empty()) continue;
    breaches_.push_back(volume + " was staged on two hosts");
  }
}

Words Cluster::Breaches() {
  const std::lock_guard lock(mutex_);
  return breaches_;
}

bool Cluster::IsAttached(const std::string& volume) {
  const std::lock_guard lock(mutex_);
  return attached_to_.contains(volume);
}

ClusterHost& Cluster::AddHost(const std::string& name, DriverSetup setup) {
  const AbsolutePath kubeconfig = IssueKubeconfig(name, "/O=system:nodes/CN=system:node:" + name);
  setup.name = kClusterDriver;
  setup.node_id = "id-" + name;
  const std::lock_guard lock(mutex_);
  ClusterHost& host = hosts_.emplace_back(name, sandbox_, kubeconfig, setup);
  host.driver().Always(
      Rpc::kStage, Before([this, &host](const DriverCall& call) { OnStage(host, call.volume); }));
  return host;
}

ClusterHost& Cluster::Join(const std::string& name, const Words& flags) {
  ClusterHost& host = AddHost(name);
  host.Start(host.ServeWords() + Words{"--register-node"} + flags);
  AwaitDriver(host);
  return host;
}

void Cluster::AwaitDriver(const ClusterHost& host) {
  const std::string path = kube::PathOf(kube::kStorageApi, "csinodes", host.name());
  if (!Eventually([&] { return Has(path) && !kube::ListAt(Get(path), "spec.drivers").empty(); })) {
    throw std::runtime_error("no driver was published for " + host.name());
  }
}

void Cluster::AddVolume(const std::string& name, const std::string& spec, const std::string& csi) {
  const bool is_block = spec.find("Block") != std::string::npos;
  const Json claim = Create(
      InDefault("persistentvolumeclaims"),
      fmt::format(
          "{{metadata: {{name: {0}}}, spec: {{volumeName: {0}, volumeMode: {1}, accessModes: "
          "[ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}",
          name, is_block ? "Block" : "Filesystem"));
  Create(
      kube::PathOf(kube::kCoreApi, "persistentvolumes"),
      fmt::format("{{metadata: {{name: {0}}}, spec: {{{1} accessModes: [ReadWriteOnce], capacity: "
                  "{{storage: 1Gi}}, csi: {{{2} driver: {3}, volumeHandle: {0}}}, claimRef: "
                  "{{namespace: default, name: {0}, uid: '{4}'}}}}}}",
                  name, spec, csi, kClusterDriver, kube::TextAt(claim, "metadata.uid")));
  Patch(InDefault("persistentvolumeclaims", name) + "/status", R"({"status": {"phase": "Bound"}})");
}

Json Cluster::AddPod(const std::string& name, const ClusterHost& host, const std::string& claim) {
  return AddPodWith(name, host,
                    fmt::format("{{name: data, persistentVolumeClaim: {{claimName: {}}}}}", claim));
}

Json Cluster::AddPodWith(const std::string& name, const ClusterHost& host,
                         const std::string& volumes, const std::string& spec) {
  return Create(InDefault("pods"),
                fmt::format("{{metadata: {{name: {}}}, spec: {{{} nodeName: {}, volumes: [{}], "
                            "containers: [{{name: none, image: none}}]}}}}",
                            name, spec, host.name(), volumes));
}

// A controller that hears of a pod before its volume or its Node looks again only minutes later, or
// when the pod changes.
bool Cluster::EventuallyFor(const Json& pod, const std::function<bool()>& condition) {
  constexpr Duration kRound = std::chrono::seconds(3);
  for (int round = 0; round < kControllerPatience / kRound; ++round) {
    if (Eventually(condition, kRound)) return true;
    Patch(PodPath(kube::TextAt(pod, "metadata.name")),
          fmt::format(R"({{"metadata": {{"annotations": {{"round": "{}"}}}}}})", round));
  }
  return false;
}

void Cluster::AwaitPublished(const ClusterHost& host, const Json& pod, const std::string& volume) {
  if (EventuallyFor(pod, [&] { return LayersAt(host.TargetOf(pod, volume)) > 0; })) return;
  throw std::runtime_error(fmt::format("{} was not published: {}", volume, EventsOf(pod)));
}

void Cluster::AwaitDetached(const std::string& volume) {
  if (Eventually([&] { return !IsAttached(volume); }, kControllerPatience)) return;
  throw std::runtime_error(volume + " was not detached");
}

Words Cluster::InUse(const ClusterHost& host) {
  Words handles;
  for (const std::string& name : kube::TextsAt(Get(NodePath(host)), "status.volumesInUse")) {
    handles.push_back(kube::ParseUniqueName(name).value().handle);
  }
  return handles;
}

std::string Cluster::EventsOf(const Json& pod) {
  const Json events =
      Get(InDefault("events") + "?fieldSelector=source%3Dcsi-shim,involvedObject.uid%3D" +
          kube::TextAt(pod, "metadata.uid"));
  std::string lines;
  for (const Json& event : kube::ListAt(events, "items")) {
    lines += fmt::format("{}: {}\n", kube::TextAt(event, "reason"), kube::TextAt(event, "message"));
  }
  return lines;
}

bool Cluster::GetsEvent(const Json& pod, std::string_view text) {
  return Eventually([&] { return EventsOf(pod).find(text) != std::string::npos; });
}

}  // namespace csi_shim::test
