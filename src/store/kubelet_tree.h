// What a kubelet has recorded of its pods' volumes, as targets. A path that is a target of ours
// is left out. Nothing here locks, or enters a volume.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/state.h"
#include "store/state_root.h"

namespace csi_shim {

struct KubeletTree {
  // By the volume that their record names, or by StandInKey if it cannot be read.
  std::map<VolumeKey, std::vector<Target>> users;
  // Pods' volume directories that have no record. Only the kernel knows whether one is in use.
  std::vector<PodUse> unrecorded;
};

Result<KubeletTree> ReadKubeletTree(const StateRoot& root);

// Some volumes' part of that tree.
Result<std::map<VolumeKey, std::vector<Target>>> ReadPodUsers(const StateRoot& root,
                                                              const KeyFilter& is_sought);

// Counts a use that has no record as a user whose record is damaged.
void AddUnrecordedUser(KubeletTree& tree, const PodUse& use);

// The staging paths of raw block volumes, whether or not those directories exist.
Result<std::vector<AbsolutePath>> BlockStagingPaths(const StateRoot& root);

// The pod's use that `path` names: its target, or for a raw device also its link or its bind.
std::optional<PodUse> FindPodUse(const StateRoot& root, const AbsolutePath& path);

// The volume at `target`: the one that a pod's record names, or else the one that its link names.
Result<std::optional<VolumeKey>> VolumeOfTarget(const StateRoot& root, const AbsolutePath& target);

// Removes what says that the pod has the volume.
Result<void> RemovePodRecord(Disk& disk, const PodUse& use);

// How far a kubelet has come with a pod, by its directory. kBare is one that no kubelet has made.
enum class PodDirectory { kMissing, kBare, kBeforeContainers, kWithContainers };
PodDirectory ReadPodDirectory(const StateRoot& root, std::string_view pod_uid);

// Whether a mount there is a pod's own volume, or a subPath of one, by its record or ours.
bool IsRecordedPodMount(const StateRoot& root, const AbsolutePath& mount_point);

}  // namespace csi_shim
