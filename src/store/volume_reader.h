// Reading volumes from a root. Nothing here locks or writes, and a damaged record is an answer, not
// an error.
#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "model/state.h"
#include "store/kubelet_tree.h"
#include "store/state_root.h"

namespace csi_shim {

// A volume that has no record.
VolumeState EmptyState(const Layout& layout, const VolumeKey& key,
                       const std::optional<AbsolutePath>& staging_path = std::nullopt);

// With no `staging_path`, the volume's own; or that of kubelet's older layout, if only that one has
// a record of the volume. Its targets include those of a kubelet's pods.
Result<VolumeState> ReadVolume(const StateRoot& root, const VolumeKey& key,
                               const std::optional<AbsolutePath>& staging_path = std::nullopt);

// One for each staging directory and each volume that we keep files of, in order of their keys.
// What cannot even be listed comes back as a damaged staging record.
Result<std::vector<VolumeState>> ReadAllVolumes(const StateRoot& root);
// One that `is_unchanged` is left out, unless a kubelet has a record of it.
Result<std::vector<VolumeState>> ReadAllVolumes(const StateRoot& root, const KubeletTree& tree,
                                                const KeyFilter& is_unchanged = nullptr);

// Those, of any driver, that have this handle and a directory on the disk.
Result<std::vector<VolumeState>> ReadVolumesWithHandle(const StateRoot& root,
                                                       std::string_view handle);

Stored<CreationRecord> ReadCreation(const StateRoot& root, const VolumeKey& key);

Result<std::size_t> CountAttachments(const StateRoot& root, const VolumeKey& of_same_driver);

}  // namespace csi_shim
