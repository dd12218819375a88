// Where a kubelet puts its pods' volumes under a root, by spelling alone. No other file spells
// these paths: the rest of the program gets a PodUse or a StagingPlace.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "model/layout.h"
#include "model/state.h"

namespace csi_shim {

PodUse FilesystemUse(const Layout& layout, std::string_view pod_uid, std::string_view name);
PodUse BlockUse(const Layout& layout, std::string_view pod_uid, std::string_view name);

// The use that `path` belongs to: at or under its directory, its binds, its link or its target.
std::optional<PodUse> PodUseAround(const Layout& layout, const AbsolutePath& path);

// The directories that hold a pod's volumes, and the pod's own, each before its parent.
std::vector<AbsolutePath> DirectoriesOfPod(const Layout& layout, std::string_view pod_uid);

// The pod whose container has a mount of `file`, given where pods/ lies in the same filesystem.
std::optional<std::string> PodOfContainerFile(const AbsolutePath& pods, const AbsolutePath& file);

// Whether `path` is at or under a pod's volume of any plugin, such as NFS.
bool IsInPodVolume(const Layout& layout, const AbsolutePath& path);

// The pod's uid, if `path` is its volume of a plugin other than CSI. That is named after its PV.
std::optional<std::string> PodOfInTreeVolume(const Layout& layout, const AbsolutePath& path);

// Whether `path` is one that a kubelet cleans up, on this root or another.
bool IsKubeletsToClean(const Layout& layout, const AbsolutePath& path);

// The handle that kubelet makes up for a volume that is inline in its pod.
std::string InlineHandleOf(const PodUse& use);

// The key that stands in for a use's volume while its record is missing or damaged.
VolumeKey StandInKey(const PodUse& use);

StagingPlace PlaceOfStaging(const Layout& layout, const VolumeKey& key,
                            const AbsolutePath& staging);

// The directories that exist for one stage alone, each before its parent.
std::vector<AbsolutePath> DirectoriesOfStage(const Layout& layout, const AbsolutePath& staging);

}  // namespace csi_shim
