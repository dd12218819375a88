#pragma once

#include <string>

#include "kube/object_cache.h"
#include "kube/own_node.h"
#include "model/driver.h"
#include "model/layout.h"
#include "model/request.h"

namespace csi_shim::kube {

struct ResolvedVolume {
  DesiredMount mount;  // With no owner yet.
  // What its pod or its driver asks for and does not get, each after the reason for an Event.
  std::vector<std::pair<std::string, std::string>> caveats;
};

// Fetches the objects behind an entry of a pod's spec.volumes. It gets them one by one, which is
// all that a node's own credentials allow. Errors are as in pod_mounts.h. Thread-safe.
class VolumeResolver {
 public:
  VolumeResolver(const OwnNode& node, const ObjectCache& csi_drivers, const Layout& layout,
                 DriverSource& drivers)
      : node_(node), csi_drivers_(csi_drivers), layout_(layout), drivers_(drivers) {}

  Result<Json> ReadClaim(const Json& pod, const Json& volume, const Call& call) const;
  Result<Json> ReadBoundVolume(const Json& pod, const Json& volume, const Json& claim,
                               const Call& call) const;
  Result<ResolvedVolume> Resolve(const Json& pod, const Json& claim, const Json& stored,
                                 const Call& call) const;

 private:
  // Null if there is none.
  Result<Json> ReadCsiDriver(const std::string& name, const Call& call) const;

  const OwnNode& node_;
  const ObjectCache& csi_drivers_;
  const Layout& layout_;
  DriverSource& drivers_;
};

}  // namespace csi_shim::kube
