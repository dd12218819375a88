#include "mounts/mount_index.h"

namespace csi_shim {
namespace {

// Appends the values whose key is the path `top`, or lies under it.
template <typename Value>
void CollectSubtree(const std::multimap<std::string, Value>& index, const std::string& top,
                    std::vector<Value>& found) {
  const auto [first, last] = index.equal_range(top);
  for (auto entry = first; entry != last; ++entry) found.push_back(entry->second);
  const std::string inside = top.ends_with('/') ? top : top + "/";
  for (auto entry = index.upper_bound(inside);
       entry != index.end() && entry->first.starts_with(inside); ++entry) {
    found.push_back(entry->second);
  }
}

std::string TextOf(const Place& place) { return fmt::format("{}:{}", place.first, place.second); }

}  // namespace

MountIndex::MountIndex(std::shared_ptr<const MountList> table)
    : table_(std::move(table)), by_id_(IndexById(*table_)) {
  for (const MountEntry& mount : *table_) {
    by_mount_point_.emplace(mount.mount_point.str(), &mount);
    by_shown_.emplace(TextOf({mount.device, mount.root}), &mount);
  }
}

std::vector<const MountEntry*> MountIndex::Showing(const Place& shown) const {
  std::vector<const MountEntry*> found;
  CollectSubtree(by_shown_, TextOf(shown), found);
  return found;
}

std::vector<const MountEntry*> MountIndex::Containing(const Place& shown) const {
  std::vector<const MountEntry*> found;
  for (AbsolutePath outer = shown.second;; outer = outer.Parent()) {
    const auto [first, last] = by_shown_.equal_range(TextOf({shown.first, outer}));
    for (auto entry = first; entry != last; ++entry) found.push_back(entry->second);
    if (outer.IsRoot()) return found;
  }
}

MountList MountIndex::AtOrUnder(const AbsolutePath& path) const {
  std::vector<const MountEntry*> found;
  CollectSubtree(by_mount_point_, path.str(), found);
  MountList mounts;
  mounts.reserve(found.size());
  for (const MountEntry* mount : found) mounts.push_back(*mount);
  return mounts;
}

const MountEntry* MountIndex::Around(const AbsolutePath& path) const {
  for (AbsolutePath outer = path.Parent();; outer = outer.Parent()) {
    const auto [first, last] = by_mount_point_.equal_range(outer.str());
    if (first != last) return std::prev(last)->second;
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

bool ForeignMount::Follows(const MountEntry* carrier) const {
  return parent != nullptr && carrier != nullptr && carrier->peer_group != 0 &&
         (parent->peer_group == carrier->peer_group || parent->master == carrier->peer_group);
}

std::string ForeignMount::Describe(std::string_view what) const {
  if (where->pid == 0) {
    return fmt::format("the mount namespace that {} keeps has {} mounted at {}", where->command,
                       what, mount->mount_point);
  }
  return fmt::format("process {} ({}) has {} mounted at {} in another mount namespace", where->pid,
                     where->command, what, mount->mount_point);
}

ForeignIndex::ForeignIndex(MountNamespaces namespaces) : namespaces_(std::move(namespaces)) {
  for (const MountNamespace& where : namespaces_.found) {
    const MountsById by_id = IndexById(where.mounts);
    for (const MountEntry& mount : where.mounts) {
      const auto parent = by_id.find(mount.parent_id);
      mounts_.push_back({&where, &mount, parent == by_id.end() ? nullptr : parent->second,
                         PlaceOf(mount, by_id)});
    }
  }
  for (const ForeignMount& mount : mounts_) {
    by_place_.emplace(TextOf(mount.place), &mount);
    by_shown_.emplace(TextOf({mount.mount->device, mount.mount->root}), &mount);
  }
}

std::vector<const ForeignMount*> ForeignIndex::Showing(const Place& shown) const {
  std::vector<const ForeignMount*> found;
  CollectSubtree(by_shown_, TextOf(shown), found);
  return found;
}

std::vector<const ForeignMount*> ForeignIndex::On(const MountIndex& ours,
                                                  const AbsolutePath& path) const {
  std::vector<const ForeignMount*> found;
  const Place place = ours.PlaceAt(path);
  CollectSubtree(by_place_, TextOf(place), found);
  // Where either table does not show the filesystem, the spelling is all there is.
  if (place.first != 0) {
    CollectSubtree(by_place_, TextOf({0, path}), found);
    return found;
  }
  for (const ForeignMount& foreign : mounts_) {
    if (foreign.mount->mount_point.IsAtOrUnder(path)) found.push_back(&foreign);
  }
  return found;
}

}  // namespace csi_shim
