// The cluster's side, from the output of kubectl get ... -o json. A kind that it lacks is unknown.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "csi_shim/volume.h"

namespace csi_shim::doctor {

inline constexpr std::string_view kGetObjects =
    "kubectl get pods,pvc,pv,volumeattachments -A -o json";

enum class PodState { kUnknown, kStarting, kRunning, kTerminating, kFinished, kGone };

// Names of pods and claims are "<namespace>/<name>".
struct PodObject {
  std::string name;
  std::string node;
  PodState state = PodState::kUnknown;
  bool has_running_container = false;
  std::vector<std::string> claims;
  StringMap inline_drivers;  // By the volume's name in the pod.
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
  bool has_error = false;
};

struct ClusterObjects {
  std::map<std::string, PodObject, std::less<>> pods;                     // By uid.
  std::map<std::string, PersistentVolume, std::less<>> volumes;           // CSI's alone, by name.
  StringMap volume_of_claim;                                              // The PV's name.
  std::multimap<std::string, VolumeAttachment, std::less<>> attachments;  // By the PV's name.
};

// `file` is "-" for standard input. It holds one object in memory at a time. Errors are kUsage, and
// never quote the input, since a pod's environment can hold secrets.
Result<ClusterObjects> ReadClusterObjects(const std::string& file);

}  // namespace csi_shim::doctor
