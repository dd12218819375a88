#pragma once

#include <mutex>
#include <string>

#include "discovery/kubelet_pods.h"

namespace csi_shim {

// Where the kubelets that we can see and reach keep their state.
std::vector<AbsolutePath> RootsOfRunningKubelets();

// The kubelet that runs on a root, or once did. Writes nothing. Thread-safe.
class Kubelet {
 public:
  // `root` outlives it. `root_as_given` is its path before symlinks were resolved.
  Kubelet(const StateRoot& root, AbsolutePath root_as_given, AbsolutePath pod_logs)
      : root_(root), root_as_given_(std::move(root_as_given)), pod_logs_(std::move(pod_logs)) {}

  PodNames ReadNames() const { return ReadPodNames(root_.disk(), pod_logs_); }
  KubeletPods ReadPods(const Call& call) const { return {root_, pod_logs_, call}; }

  // These two are MounterHooks.
  bool Needs(const AbsolutePath& record, const std::string& pod_uid, const Call& call) const;
  AbsolutePath Spell(const AbsolutePath& path) const;

 private:
  AbsolutePath FindItsRoot() const;

  const StateRoot& root_;
  AbsolutePath root_as_given_;
  AbsolutePath pod_logs_;
  mutable std::once_flag found_;
  mutable AbsolutePath its_root_;
};

}  // namespace csi_shim
