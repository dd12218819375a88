// What a pod asks of this node, worked out from API objects as kubelet does. Values in, values out.
// kUsage is for what we do not support; any other error may pass.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kube/json.h"
#include "model/layout.h"
#include "model/request.h"

namespace csi_shim::kube {

// <root>/pods/<uid>. The server makes uids, but one is checked like anything that becomes a path.
Result<AbsolutePath> PodDirectory(const Layout& layout, std::string_view uid);
// The uid of the pod whose directory `path` is in.
std::optional<std::string> PodOfPath(const Layout& layout, std::string_view path);

// The name of the claim behind an entry of the pod's spec.volumes.
Result<std::string> ClaimNameOf(const Json& pod, const Json& volume);

// The name of the PersistentVolume that the pod may use through the claim.
Result<std::string> BoundVolumeOf(const Json& pod, const Json& volume, const Json& claim);

// Where kubelet would put it.
Result<AbsolutePath> TargetOf(const Layout& layout, const Json& pod, const Json& claim);

Result<PodClaim> NamesOf(const Json& pod, const Json& claim);

// All that needs neither a pod nor a Secret. `csi_driver` may be null.
Result<VolumeOptions> OptionsOfVolume(const Json& persistent_volume, const Json& csi_driver);

struct PodVolume {
  const Json& pod;
  const Json& claim;
  const Json& persistent_volume;
  const Json& csi_driver;  // Null if there is no such object.
};

// Leaves out the owner. It asks for the pod's fsGroup only as far as fsGroupPolicy allows.
Result<DesiredMount> MountFor(const Layout& layout, const PodVolume& volume);

// The pod's fsGroup, which a driver that applies groups itself is given whatever the policy.
std::optional<std::uint32_t> GroupOf(const Json& pod);

}  // namespace csi_shim::kube
