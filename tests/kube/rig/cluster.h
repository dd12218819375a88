#pragma once

#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "fakes/scripted_driver.h"
#include "kube/rig/control_plane.h"
#include "kube/rig/stand_in_attacher.h"
#include "model/layout.h"
#include "support/sandbox.h"

namespace csi_shim::test {

inline constexpr const char* kClusterDriver = "scripted.example";

// A host: a root, a registered driver whose node id is "id-<name>", and the daemon.
class ClusterHost {
 public:
  ClusterHost(std::string name, const AbsolutePath& sandbox, AbsolutePath kubeconfig,
              const DriverSetup& setup);
  // Prints the daemon's log if the test has failed.
  ~ClusterHost();

  const std::string& name() const { return name_; }
  const Layout& layout() const { return layout_; }
  const AbsolutePath& kubeconfig() const { return kubeconfig_; }
  ScriptedDriver& driver() { return driver_; }
  Background& daemon() { return daemon_.value(); }

  // The words of `serve` with the node's own credentials.
  Words ServeWords() const;
  // Kills any earlier daemon. The second uses the words of the one before.
  void Start(const Words& words, const Words& environment = {});
  void Restart() { Start(words_); }
  void Kill();

  // Where the volume of that handle is published for the pod.
  AbsolutePath TargetOf(const Json& pod, const std::string& volume) const;
  AbsolutePath StagingOf(const std::string& volume) const;
  // Every mount of the volume on this host.
  Words MountsOf(const std::string& volume) const;

 private:
  std::string name_;
  Layout layout_;
  AbsolutePath kubeconfig_;
  ScriptedDriver driver_;
  Words words_;
  std::string earlier_logs_;
  std::optional<Background> daemon_;
};

// A control plane, hosts, and a storage system that notes every breach of the rules of attaching.
// A volume's handle, PersistentVolume and claim share one name. All is in the namespace "default".
class Cluster : public ControlPlane {
 public:
  explicit Cluster(const Sandbox& sandbox);
  ~Cluster();

  // The controller and the stand-in for external-attacher.
  void StartAttaching();

  // With no daemon yet.
  ClusterHost& AddHost(const std::string& name, DriverSetup setup = {});
  // With --register-node and `flags`. Waits until its driver is published.
  ClusterHost& Join(const std::string& name, const Words& flags = {});
  void AwaitDriver(const ClusterHost& host);

  // A bound pair. `spec` and `csi` are further members of those maps, each with a comma after it.
  void AddVolume(const std::string& name, const std::string& spec = "",
                 const std::string& csi = "");
  // With that claim, or with `volumes` as the items of spec.volumes and more members in `spec`.
  Json AddPod(const std::string& name, const ClusterHost& host, const std::string& claim);
  Json AddPodWith(const std::string& name, const ClusterHost& host, const std::string& volumes,
                  const std::string& spec = "");

  // Both throw if it does not happen.
  void AwaitPublished(const ClusterHost& host, const Json& pod, const std::string& volume);
  void AwaitDetached(const std::string& volume);
  // Waits while it keeps the controller's eye on the pod.
  [[nodiscard]] bool EventuallyFor(const Json& pod, const std::function<bool()>& condition);

  bool IsAttached(const std::string& volume);
  // The handles in the Node's volumesInUse.
  Words InUse(const ClusterHost& host);
  // "<reason>: <message>" for each Event of the pod, a line each.
  std::string EventsOf(const Json& pod);
  [[nodiscard]] bool GetsEvent(const Json& pod, std::string_view text);

  // A detach while mounted, an attach to two hosts, or a stage where it is not attached.
  Words Breaches();

 private:
  void OnController(const std::string& volume, const std::string& node_id, bool attach);
  void OnStage(const ClusterHost& host, const std::string& volume);

  AbsolutePath sandbox_;
  std::mutex mutex_;  // Guards the next three.
  std::map<std::string, std::string> attached_to_;
  Words breaches_;
  std::list<ClusterHost> hosts_;
  std::optional<StandInAttacher> attacher_;
};

std::string PodPath(const std::string& name);
std::string NodePath(const ClusterHost& host);

}  // namespace csi_shim::test
