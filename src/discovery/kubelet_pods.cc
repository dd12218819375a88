#include "discovery/kubelet_pods.h"

#include <algorithm>

#include "base/text.h"
#include "csi/channel.h"
#include "pod_resources.grpc.pb.h"
#include "store/kubelet_tree.h"

namespace csi_shim {
namespace {

std::optional<std::set<std::string>> ListActivePods(const AbsolutePath& path, const Call& call) {
  const auto socket = SocketFile::Open(path);
  if (!socket) return std::nullopt;
  v1::ListPodResourcesResponse reply;
  const grpc::Status status =
      Invoke(AtMost(call, std::chrono::seconds(1)), [&](grpc::ClientContext& context) {
        return v1::PodResourcesLister::Stub(Dial(*socket)).List(&context, {}, &reply);
      });
  if (!status.ok()) return std::nullopt;
  std::set<std::string> names;
  for (const v1::PodResources& pod : reply.pod_resources()) {
    names.insert(fmt::format("{}/{}", pod.namespace_(), pod.name()));
  }
  return names;
}

std::vector<std::string> NamesOrNone(const Disk& disk, const AbsolutePath& directory) {
  auto names = disk.List(directory);
  return names ? *std::move(names) : std::vector<std::string>();
}

}  // namespace

PodNames ReadPodNames(const Disk& disk, const AbsolutePath& pod_logs) {
  PodNames names;
  for (const std::string& directory : NamesOrNone(disk, pod_logs)) {
    const auto parts = Split(directory, '_');
    if (parts.size() != 3 || std::ranges::count(parts, "") > 0) continue;
    names.emplace(parts[2], fmt::format("{}/{}", parts[0], parts[1]));
  }
  return names;
}

std::pair<std::string, std::string> SplitName(std::string_view full_name) {
  const std::size_t slash = full_name.find('/');
  return {std::string(full_name.substr(0, slash)), std::string(full_name.substr(slash + 1))};
}

KubeletPods::KubeletPods(const StateRoot& root, const AbsolutePath& pod_logs, const Call& call)
    : kubelet_runs_(AcceptsConnections(root.layout().KubeletSocket())),
      names_(ReadPodNames(root.disk(), pod_logs)) {
  if (!kubelet_runs_) return;
  for (const auto& entry : names_) logged_.insert(entry.second);
  for (std::string& uid : NamesOrNone(root.disk(), root.layout().Pods())) {
    if (!names_.contains(uid) && ReadPodDirectory(root, uid) == PodDirectory::kBeforeContainers) {
      waiting_.insert(std::move(uid));
    }
  }
  active_ = ListActivePods(root.layout().KubeletSocket(), call);
}

// A StatefulSet's next pod has the same name as the last, so a name alone can only rule a pod out.
std::optional<bool> KubeletPods::IsActive(std::string_view uid) const {
  if (!active_) return std::nullopt;
  if (const auto name = names_.find(uid); name != names_.end()) {
    if (!active_->contains(name->second)) return false;
    return logged_.count(name->second) == 1 ? std::optional(true) : std::nullopt;
  }
  const bool is_none_of_them = std::ranges::all_of(*active_, [&](const std::string& name) {
    return logged_.contains(name) && !waiting_.contains(uid);
  });
  return is_none_of_them ? std::optional(false) : std::nullopt;
}

}  // namespace csi_shim
