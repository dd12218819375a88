#include "kernel_view/mount_relations.h"

#include <algorithm>
#include <set>

namespace csi_shim {

Place PlaceOf(const MountEntry& mount, const MountsById& by_id) {
  const MountEntry* below = &mount;
  // A stacked mount covers the root of the layer under it, so go down to the first layer's parent.
  for (std::size_t steps = 0; below->mount_point == mount.mount_point; ++steps) {
    const auto parent = by_id.find(below->parent_id);
    if (parent == by_id.end() || steps > by_id.size()) return {0, mount.mount_point};
    below = parent->second;
  }
  if (!mount.mount_point.IsAtOrUnder(below->mount_point)) return {0, mount.mount_point};
  return {below->device, below->root / mount.mount_point.RelativeTo(below->mount_point)};
}

bool IsWhole(const MountEntry& mount) {
  return mount.root.IsRoot() ||
         (mount.fs_type == "btrfs" &&
          (mount.options + ",").find(fmt::format(",subvol={},", mount.root)) != std::string::npos);
}

MountList OlderMountsOf(const MountIndex& table, const MountEntry& mount,
                        const MountFilter& is_known) {
  std::vector<const MountEntry*> ours;
  std::vector<const MountEntry*> others;
  bool is_later = false;
  for (const MountEntry& entry : table) {
    if (entry.id == mount.id) is_later = true;
    if (!ShowsPartOf(entry, mount)) continue;
    if (entry.mount_point.IsAtOrUnder(mount.mount_point) || is_known(entry)) {
      ours.push_back(&entry);
    } else if (!is_later) {
      others.push_back(&entry);
    }
  }
  if (others.empty()) return {};

  const MountsById& by_id = table.by_id();
  std::set<Place> our_places;
  for (const MountEntry* entry : ours) our_places.insert(PlaceOf(*entry, by_id));
  MountList strangers;
  for (const MountEntry* entry : others) {
    if (!our_places.contains(PlaceOf(*entry, by_id))) strangers.push_back(*entry);
  }
  return strangers;
}

}  // namespace csi_shim
