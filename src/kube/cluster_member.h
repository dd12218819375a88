#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kube/cluster_attacher.h"
#include "kube/driver_publisher.h"
#include "kube/membership.h"
#include "kube/pod_source.h"

namespace csi_shim::kube {

// The daemon's side. All of them outlive the member.
struct MemberParts {
  const Mounter& mounter;
  DesiredState& desired;
  const ChangeFeed& feed;
  std::function<RegisteredDrivers(const Call&)> registered_drivers;
  // Has the volume tried again at once.
  std::function<void(const VolumeKey&)> wake;
  Duration resync_period;
};

// This host's part in a Kubernetes cluster: what a kubelet's volume manager would do. It touches no
// volume and reads no pod until it has found its Node. Thread-safe.
class ClusterMember {
 public:
  ClusterMember(Membership membership, MemberParts parts);
  ~ClusterMember() { Stop(); }

  // Fails only if the Node is not ours to take. A server that is away is waited for in the
  // background, so that the daemon can serve without it.
  Result<void> CheckNode(const Call& call);
  void Start();
  // Also cancels the calls below.
  void Stop();

  // For the mounter.
  std::shared_ptr<Attacher> attacher() const { return attacher_; }
  Result<void> BeforeStage(const VolumeId& volume, const VolumeState& state);
  Result<Secrets> ReadSecrets(std::string_view reference, SecretsUse use);

  void OnDriversChanged();

  // Of the mounts of the Node's pods.
  const std::string& owner() const { return pods_.owner(); }
  // Why the link to the cluster does not work. Empty if it does.
  std::string LinkProblem() const;

 private:
  ClusterAttacherOptions AttacherOptions();
  void Wake(const std::string& unique_name) const;
  void OnNodeChanged();

  Result<void> KeepNode(const Call& call);
  Result<void> KeepLease(const Call& call);
  Result<void> LookForDaemonSets(const Call& call);

  const MemberParts parts_;
  std::stop_source stopping_;
  ApiClient api_;
  OwnNode node_;
  bool has_joined_ = false;    // node_keeper_'s own.
  bool may_list_pods_ = true;  // daemon_set_watcher_'s own.
  std::string node_metadata_;  // The thread of nodes_ owns it.

  ObjectCache nodes_;
  ObjectCache csi_drivers_;
  InUseReporter reporter_;
  std::shared_ptr<ClusterAttacher> attacher_;
  EventRecorder events_;
  VolumeResolver resolver_;
  ClaimExpander expander_;
  PodSource pods_;
  Routine claim_grower_;
  Routine daemon_set_watcher_;
  Routine driver_publisher_;
  Routine lease_keeper_;
  Routine node_keeper_;
};

}  // namespace csi_shim::kube
