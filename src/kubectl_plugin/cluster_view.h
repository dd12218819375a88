// The cluster's objects, and the part of them that a node may see.
#pragma once

#include <set>

#include "kubectl_plugin/kubectl.h"

namespace csi_shim::kubectl_plugin {

std::string NameOf(const Json& object);
std::string SpaceOf(const Json& object);
std::string UidOf(const Json& object);
std::string InSpace(const std::string& space);  // As kubectl's option.

// Of a pod. Claims are "<namespace>/<name>".
std::set<std::string> ClaimsOf(const Json& pod);
const Json& ControllerOf(const Json& pod);  // Null for a bare or a static pod.
bool IsTerminating(const Json& pod);
bool IsFinished(const Json& pod);
bool IsRunning(const Json& pod);
std::string ClaimOfVolume(const Json& pv);

struct ClusterView {
  // With a `node`, only its pods and those of the namespace `space`, if one is given.
  static Result<ClusterView> Fetch(const Kubectl& kubectl, const std::string& node = "",
                                   const std::string& space = "");

  // For doctor's --objects: those that concern the node or that PV, and of each only the fields
  // that doctor reads. So no environment, argument or volume attribute leaves this machine.
  std::string ObjectsFor(const std::string& node, const std::string& pv_name = "") const;

  std::vector<Json> pods;
  std::vector<Json> volumes;
  std::vector<Json> attachments;
  std::vector<Json> warnings;
};

}  // namespace csi_shim::kubectl_plugin
