// What a node's kubelet shows of its pods, with no credentials.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "store/state_root.h"

namespace csi_shim {

inline constexpr std::string_view kDefaultPodLogs = "var/log/pods";

// "<namespace>/<name>" by uid, from the <namespace>_<name>_<uid> directories in `pod_logs`.
using PodNames = std::map<std::string, std::string, std::less<>>;
PodNames ReadPodNames(const Disk& disk, const AbsolutePath& pod_logs);

// The namespace and the name. Both are empty for an empty text.
std::pair<std::string, std::string> SplitName(std::string_view full_name);

// One moment's answers. Reading them writes nothing.
class KubeletPods {
 public:
  KubeletPods(const StateRoot& root, const AbsolutePath& pod_logs, const Call& call);

  bool kubelet_runs() const { return kubelet_runs_; }
  const PodNames& names() const { return names_; }
  // The uids of those that have a directory, and neither logs nor containers yet. Kubelet makes
  // those only once all of a pod's volumes are mounted.
  const std::set<std::string, std::less<>>& waiting() const { return waiting_; }

  // Whether kubelet still wants the pod's volumes. Unset if we cannot tell.
  std::optional<bool> IsActive(std::string_view uid) const;

 private:
  bool kubelet_runs_;
  PodNames names_;
  std::multiset<std::string> logged_;  // The values of names_.
  std::set<std::string, std::less<>> waiting_;
  std::optional<std::set<std::string>> active_;  // By name, which is all that kubelet tells.
};

}  // namespace csi_shim
