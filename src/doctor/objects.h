// The cluster's side, from the output of kubectl get ... -o json. A kind that it lacks is unknown.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "csi_shim/volume.h"

namespace csi_shim::doctor {

inline constexpr std::string_view kGetObjects =
    "kubectl get pods,pvc,pv,volumeattachments,events -A -o json";

enum class PodState { kUnknown, kStarting, kRunning, kTerminating, kFinished, kGone };

// Names of pods and claims are "<namespace>/<name>".
struct PodObject {
  std::string name;
  std::string node;
  PodState state = PodState::kUnknown;
  bool has_running_container = false;
  std::vector<std::string> claims;
  StringMap inline_drivers;  // By the volume's name in the pod.
  std::string controller;    // Such as "ReplicaSet". Empty for a bare or a static pod.
  std::vector<std::string> host_paths;
  std::string failing_container;  // One that crashes or cannot start. Or empty.
  std::string failure;            // Such as "CrashLoopBackOff".
};

// An Event of that type.
struct PodWarning {
  std::string time;  // RFC 3339 in UTC, which sorts as text.
  std::string message;
  std::int64_t count = 0;
};

struct PersistentVolume {
  VolumeId volume;
  std::string claim;
  bool is_single_node = false;
};

struct VolumeAttachment {
  std::string name;
  std::string driver;
  std::string node;
  bool is_attached = false;
  bool is_deleted = false;
  std::optional<std::string> error;  // The attacher's.
};

struct ClusterObjects {
  std::map<std::string, PodObject, std::less<>> pods;                     // By uid.
  std::map<std::string, PersistentVolume, std::less<>> volumes;           // CSI's alone, by name.
  StringMap volume_of_claim;                                              // The PV's name.
  std::multimap<std::string, VolumeAttachment, std::less<>> attachments;  // By the PV's name.
  // The latest of each pod, by uid.
  std::map<std::string, PodWarning, std::less<>> mount_warnings;
  std::map<std::string, PodWarning, std::less<>> other_warnings;

  // The names of the PVs that are bound to its claims.
  std::vector<std::string> VolumesOf(const PodObject& pod) const;
};

// `file` is "-" for standard input. It holds one object in memory at a time. Errors are kUsage, and
// never quote the input, since a pod's environment can hold secrets.
Result<ClusterObjects> ReadClusterObjects(const std::string& file);

}  // namespace csi_shim::doctor
