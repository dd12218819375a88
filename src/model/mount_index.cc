#include "model/mount_index.h"

#include <algorithm>

namespace csi_shim {

MountsById IndexById(const MountList& table) {
  MountsById by_id;
  for (const MountEntry& entry : table) by_id[entry.id] = &entry;
  return by_id;
}

const MountIndex::ByPath& MountIndex::by_path() const {
  std::call_once(has_paths_, [this] {
    for (const MountEntry& mount : table_) {
      by_path_.mount_point.Add({0, mount.mount_point}, mount);
      by_path_.shown.Add({mount.device, mount.root}, mount);
    }
  });
  return by_path_;
}

std::vector<const MountEntry*> MountIndex::Showing(const Place& shown) const {
  return by_path().shown.AtOrUnder(shown);
}

std::vector<const MountEntry*> MountIndex::Containing(const Place& shown) const {
  std::vector<const MountEntry*> found;
  for (AbsolutePath outer = shown.second;; outer = outer.Parent()) {
    std::ranges::copy(by_path().shown.At({shown.first, outer}), std::back_inserter(found));
    if (outer.IsRoot()) return found;
  }
}

MountList MountIndex::AtOrUnder(const AbsolutePath& path) const {
  MountList mounts;
  for (const MountEntry* mount : by_path().mount_point.AtOrUnder({0, path})) {
    mounts.push_back(*mount);
  }
  return mounts;
}

const MountEntry* MountIndex::Around(const AbsolutePath& path) const {
  for (AbsolutePath outer = path.Parent();; outer = outer.Parent()) {
    if (const auto layers = by_path().mount_point.At({0, outer}); !layers.empty())
      return layers.back();
    if (outer.IsRoot()) return nullptr;
  }
}

Place MountIndex::PlaceAt(const AbsolutePath& path) const {
  const MountEntry* around = Around(path);
  if (around == nullptr) return {0, path};
  return {around->device, around->root / path.RelativeTo(around->mount_point)};
}

std::size_t MountIndex::DepthOf(const MountEntry& mount) const {
  std::size_t depth = 0;
  for (const MountEntry* layer = &mount;
       layer->mount_point == mount.mount_point && depth < by_id_.size();) {
    if (layer->fs_type != "autofs") ++depth;
    const auto below = by_id_.find(layer->parent_id);
    if (below == by_id_.end() || below->second->id == layer->id) break;
    layer = below->second;
  }
  return depth;
}

}  // namespace csi_shim
