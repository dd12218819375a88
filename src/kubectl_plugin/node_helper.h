#pragma once

#include "kubectl_plugin/commands.h"

namespace csi_shim::kubectl_plugin {

// The label that ties helper pods to one heal.
inline constexpr std::string_view kHealLabel = "csi-shim/heal";

// A privileged pod of our image on one node, with no credentials. It starts when it is first
// needed, and is removed with this object.
class NodeHelper {
 public:
  NodeHelper(const Settings& settings, std::string node, std::string heal_id = "")
      : settings_(settings), node_(std::move(node)), heal_id_(std::move(heal_id)) {}
  NodeHelper(const NodeHelper&) = delete;
  NodeHelper& operator=(const NodeHelper&) = delete;
  ~NodeHelper();

  // Asks for the pod, and does not wait for it.
  Result<void> Start();
  // csi-shim in the node's mount namespace, with `objects` as its input.
  Result<Reply> Run(const Words& arguments, const std::string& objects);
  // What `doctor --json` prints, for kubelet's root.
  Result<Json> Diagnose(const std::string& objects, const Words& options = {});

 private:
  Json Manifest() const;
  Result<void> AwaitRunning();

  const Settings& settings_;
  std::string node_;
  std::string heal_id_;
  std::string pod_;  // Empty while none can exist.
  bool is_running_ = false;
};

}  // namespace csi_shim::kubectl_plugin
