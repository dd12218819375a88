// What users ask for.
#pragma once

#include <optional>
#include <string>

#include "base/path.h"
#include "csi_shim/volume.h"
#include "model/owner.h"

namespace csi_shim {

struct MountRequest {
  VolumeId volume;
  AbsolutePath target;
  VolumeOptions options;
  TargetOptions target_options;

  friend bool operator==(const MountRequest&, const MountRequest&) = default;
};

// Whom a Kubernetes cluster wants a mount for. Both are "<namespace>/<name>".
struct PodClaim {
  std::string pod;
  std::string claim;

  friend bool operator==(const PodClaim&, const PodClaim&) = default;
};

// A mount that one of the daemon's users has asked for.
struct DesiredMount {
  MountRequest request;
  Endpoints endpoints;
  std::string owner;
  // A boot id. Any other boot withdraws it. Empty in a request that the daemon has yet to take.
  std::optional<std::string> only_in_boot;
  std::optional<PodClaim> pod_claim;

  friend bool operator==(const DesiredMount&, const DesiredMount&) = default;
};

// A volume as Docker or Podman knows it.
struct PluginVolume {
  StringMap options;  // As the engine gave them.
  VolumeId volume;    // Has no handle until the driver has created it.
  // The name under which we created it. Unset for an adopted volume, which is never deleted.
  std::optional<std::string> created_as;
  std::string created_at;  // RFC 3339.
  // Whether containers get its directory "data", or all of it. Unset for an adopted volume until
  // its first mount tells.
  std::optional<bool> shows_data;
};

}  // namespace csi_shim
