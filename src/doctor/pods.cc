#include "doctor/pods.h"

#include <array>

#include "store/kubelet_layout.h"
#include "store/kubelet_tree.h"

namespace csi_shim::doctor {

std::string Pod::DescribeState() const {
  if (state != PodState::kUnknown) {
    constexpr auto kStates = std::to_array<std::string_view>(
        {"", "starting", "running", "terminating", "finished", "gone"});
    return fmt::format("the pod is {}", kStates.at(static_cast<std::size_t>(state)));
  }
  if (IsLive()) return need == Need::kWaits ? "the pod is starting" : "the pod is running";
  return fmt::format("{}whether the pod was deleted is unknown",
                     need == Need::kNone ? "kubelet has stopped the pod, and " : "");
}

Pods::Pods(const StateRoot& root, KubeletPods of_kubelet, const ClusterObjects& objects,
           const MountIndex& ours, const ForeignIndex& foreign)
    : root_(root), of_kubelet_(std::move(of_kubelet)), objects_(objects) {
  const auto [filesystem, any_pod] = ours.PlaceAt(root.layout().Pods() / "*");
  const AbsolutePath pods = any_pod.Parent();
  for (const ForeignMount& other : foreign.all()) {
    if (other.mount->device != filesystem) continue;
    if (const auto uid = PodOfContainerFile(pods, other.mount->root)) {
      by_namespace_.emplace(other.where->id, *uid);
      with_container_.insert(*uid);
    }
  }
}

Pod::Need Pods::NeedOf(const Pod& pod, const PodObject* object) const {
  const std::optional<bool> is_active = of_kubelet_.IsActive(pod.uid);
  if (is_active == false) return Pod::Need::kNone;
  if (pod.has_container) {
    const bool has_directory = ReadPodDirectory(root_, pod.uid) != PodDirectory::kMissing;
    return has_directory ? Pod::Need::kUses : Pod::Need::kNone;
  }
  if (pod.state == PodState::kTerminating || pod.state == PodState::kFinished) {
    // With kubelet down that status may be stale, and in a VM we see no container.
    return object->has_running_container ? Pod::Need::kUnknown : Pod::Need::kNone;
  }
  if (of_kubelet_.waiting().contains(pod.uid)) return Pod::Need::kWaits;
  if (is_active == true || pod.state == PodState::kRunning) return Pod::Need::kUses;
  if (pod.state == PodState::kStarting) return Pod::Need::kWaits;
  return pod.state == PodState::kGone ? Pod::Need::kNone : Pod::Need::kUnknown;
}

Pod Pods::Find(std::string_view uid) const {
  Pod pod = {.uid = std::string(uid), .has_container = with_container_.contains(uid)};
  if (const auto name = of_kubelet_.names().find(uid); name != of_kubelet_.names().end()) {
    pod.name = name->second;
  }
  const auto found = objects_.pods.find(uid);
  const PodObject* object = found == objects_.pods.end() ? nullptr : &found->second;
  if (object != nullptr) {
    pod.name = object->name;
    pod.controller = object->controller;
  }
  if (!objects_.pods.empty()) pod.state = object != nullptr ? object->state : PodState::kGone;
  pod.need = NeedOf(pod, object);
  // The objects may be older than the pod, or of other namespaces alone.
  if (pod.state == PodState::kGone && pod.IsLive()) pod.state = PodState::kUnknown;
  return pod;
}

std::optional<Pod> Pods::In(NamespaceId id) const {
  const auto found = by_namespace_.find(id);
  return found == by_namespace_.end() ? std::nullopt : std::optional(Find(found->second));
}

}  // namespace csi_shim::doctor
