#include "kube/in_use_rules.h"

#include "kube/wire.h"
#include "model/cluster_marks.h"

namespace csi_shim::kube {

bool IsAttachedByCluster(const VolumeState& state, std::string_view node_name) {
  const auto& record = state.attachment.body;
  return record && record->settings.endpoints.controller == kClusterEndpoint &&
         record->node_id == node_name;
}

Names NamesInUse(const Names& listed, const std::vector<VolumeStatus>& volumes,
                 const Names& released, std::string_view node_name) {
  Names names;
  std::set<VolumeKey> held;
  for (const VolumeStatus& status : volumes) {
    const VolumeState& state = status.state;
    if (status.in_use) held.insert(state.key);
    // A misplaced record holds the volume that it names too.
    if (state.vol_data.body) {
      if (const auto key = VolumeKey::Of(*state.vol_data.body)) held.insert(*key);
    }
    if (!IsAttachedByCluster(state, node_name)) continue;
    const std::string name = UniqueName(state.attachment.body->settings.volume);
    if (status.in_use || !released.contains(name)) names.insert(name);
  }
  for (const std::string& name : listed) {
    const auto volume = ParseUniqueName(name);
    const auto key = VolumeKey::Of(volume.value_or(VolumeId()));
    // A driver's directory that cannot be listed stands for all of its volumes.
    if (!key || held.contains(*key) ||
        held.contains(VolumeKey::FromDirectories(key->driver_directory(), "*"))) {
      names.insert(name);
    }
  }
  return names;
}

}  // namespace csi_shim::kube
