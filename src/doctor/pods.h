// What is known of each pod: from the cluster's objects, from kubelet, and from mount namespaces.
#pragma once

#include <map>
#include <set>
#include <string>

#include "discovery/kubelet_pods.h"
#include "doctor/objects.h"
#include "kernel_view/foreign_index.h"

namespace csi_shim::doctor {

struct Pod {
  // Whether it needs its volumes.
  enum class Need { kUnknown, kWaits, kUses, kNone };

  std::string uid;
  std::string name;  // "<namespace>/<name>". Empty if it is unknown.
  PodState state = PodState::kUnknown;
  Need need = Need::kUnknown;
  bool has_container = false;             // One that we can see running.
  std::optional<std::string> controller;  // As PodObject's. Unset if it is unknown.

  // Such as "pod shop/orders-0".
  std::string Label() const { return "pod " + (name.empty() ? uid : name); }
  // Such as "the pod is terminating".
  std::string DescribeState() const;
  bool IsLive() const { return need == Need::kWaits || need == Need::kUses; }
};

class Pods {
 public:
  // All but `ours` outlive it.
  Pods(const StateRoot& root, KubeletPods of_kubelet, const ClusterObjects& objects,
       const MountIndex& ours, const ForeignIndex& foreign);

  bool kubelet_runs() const { return of_kubelet_.kubelet_runs(); }
  const KubeletPods& of_kubelet() const { return of_kubelet_; }

  Pod Find(std::string_view uid) const;
  // The uids of those that have a container running.
  const std::set<std::string, std::less<>>& running() const { return with_container_; }
  // The pod that has a container in that mount namespace.
  std::optional<Pod> In(NamespaceId id) const;

 private:
  Pod::Need NeedOf(const Pod& pod, const PodObject* object) const;

  const StateRoot& root_;
  KubeletPods of_kubelet_;
  const ClusterObjects& objects_;
  std::map<NamespaceId, std::string> by_namespace_;
  std::set<std::string, std::less<>> with_container_;
};

}  // namespace csi_shim::doctor
