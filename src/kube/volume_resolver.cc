#include "kube/volume_resolver.h"

#include <nlohmann/json.hpp>

#include "kube/node_affinity.h"
#include "kube/pod_mounts.h"
#include "kube/wire.h"

namespace csi_shim::kube {

Result<Json> VolumeResolver::ReadClaim(const Json& pod, const Json& volume,
                                       const Call& call) const {
  const std::string name = CSI_TRY(ClaimNameOf(pod, volume));
  auto claim = node_.api().Get(
      PathOf(kCoreApi, "persistentvolumeclaims", name, TextAt(pod, "metadata.namespace")), call);
  if (!claim) return claim.error().While("reading the claim " + name);
  return claim;
}

Result<Json> VolumeResolver::ReadCsiDriver(const std::string& name, const Call& call) const {
  if (name.empty()) return Json();
  if (const auto cached = csi_drivers_.Find(name)) return *cached;
  // The cache may lag, and the defaults differ too much to be guessed at.
  auto stored = node_.api().Get(PathOf(kStorageApi, "csidrivers", name), call);
  if (FailedWith(stored, kNotFound)) return Json();
  if (!stored) return stored.error().While("reading the CSIDriver " + name);
  return stored;
}

Result<Json> VolumeResolver::ReadBoundVolume(const Json& pod, const Json& volume, const Json& claim,
                                             const Call& call) const {
  const std::string name = CSI_TRY(BoundVolumeOf(pod, volume, claim));
  auto stored = node_.api().Get(PathOf(kCoreApi, "persistentvolumes", name), call);
  if (!stored) return stored.error().While("reading the PersistentVolume " + name);
  return stored;
}

Result<ResolvedVolume> VolumeResolver::Resolve(const Json& pod, const Json& claim,
                                               const Json& stored, const Call& call) const {
  const Json csi_driver = CSI_TRY(ReadCsiDriver(TextAt(stored, "spec.csi.driver"), call));
  ResolvedVolume resolved;
  resolved.mount = CSI_TRY(MountFor(layout_, {pod, claim, stored, csi_driver}));
  if (!At(stored, "spec.nodeAffinity").is_null() &&
      !IsReachableFrom(stored, CSI_TRY(node_.Read(call)))) {
    return Refused("the node affinity of the PersistentVolume {} rules out {}",
                   TextAt(stored, "metadata.name"), node_.name());
  }
  MountRequest& request = resolved.mount.request;
  if (GroupOf(pod) && !request.options.fs_group && request.options.block == false) {
    const auto driver = CSI_TRY(drivers_.FindDriver({.name = request.volume.driver}, call));
    if (driver->traits().applies_group) request.options.fs_group = GroupOf(pod);
    if (!request.options.fs_group) {
      resolved.caveats.emplace_back(
          "FsGroupPassedOver",
          TextAt(csi_driver, "spec.fsGroupPolicy") == "None"
              ? "the pod's fsGroup is passed over, since its driver's fsGroupPolicy is None"
              : "the pod's fsGroup is passed over, since its driver's fsGroupPolicy asks for a "
                "PersistentVolume that is ReadWriteOnce and has an fsType");
    }
  }
  if (FlagAt(csi_driver, "spec.requiresRepublish")) {
    resolved.caveats.emplace_back(
        "UnsupportedVolume", "its driver sets requiresRepublish, and csi-shim publishes only once");
  }
  return resolved;
}

}  // namespace csi_shim::kube
