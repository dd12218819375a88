// Where a kubelet puts its pods' volumes under a root. All by spelling alone.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "volume/layout.h"
#include "volume/state.h"

namespace csi_shim {

inline constexpr std::string_view kPodPluginDirectory = "kubernetes.io~csi";
// Stands for the driver in the key of a pod's volume that no record names. No driver has this name.
inline constexpr std::string_view kUnnamedDirectory = "_pods";

PodUse FilesystemUse(const Layout& layout, std::string_view pod_uid, std::string_view name);
PodUse BlockUse(const Layout& layout, std::string_view pod_uid, std::string_view name);

// The use that `path` belongs to: at or under its directory, its binds, its link or its target.
std::optional<PodUse> PodUseAround(const Layout& layout, const AbsolutePath& path);

// The key that stands in for a use's volume while its record is missing or damaged.
VolumeKey StandInKey(const PodUse& use);

// The driver whose directory holds the volume. Empty where a kubelet goes by the PV's name instead.
std::string DriverOfDirectory(const VolumeKey& key);

// The PV's name, if the staging path is spelled with it and not with a hash.
std::optional<std::string> NameInStagingPath(const Layout& layout, const AbsolutePath& staging);

// The directories that exist for one stage alone, each before its parent.
std::vector<AbsolutePath> DirectoriesOfStage(const Layout& layout, const AbsolutePath& staging);

}  // namespace csi_shim
