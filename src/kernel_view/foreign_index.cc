#include "kernel_view/foreign_index.h"

#include <algorithm>

namespace csi_shim {

bool ForeignMount::Follows(const MountEntry* carrier) const {
  return parent != nullptr && carrier != nullptr && carrier->peer_group != 0 &&
         (parent->peer_group == carrier->peer_group || parent->master == carrier->peer_group);
}

AbsolutePath ForeignMount::FromOutside() const {
  return AbsolutePath() / fmt::format("proc/{}/root{}", where->pid, mount->mount_point);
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
    by_place_.Add(mount.place, mount);
    by_shown_.Add({mount.mount->device, mount.mount->root}, mount);
  }
}

std::vector<const ForeignMount*> ForeignIndex::Showing(const Place& shown) const {
  return by_shown_.AtOrUnder(shown);
}

std::vector<const ForeignMount*> ForeignIndex::On(const MountIndex& ours,
                                                  const AbsolutePath& path) const {
  const Place place = ours.PlaceAt(path);
  std::vector<const ForeignMount*> found = by_place_.AtOrUnder(place);
  // Where either table does not show the filesystem, the spelling is all there is.
  if (place.first != 0) {
    std::ranges::copy(by_place_.AtOrUnder({0, path}), std::back_inserter(found));
    return found;
  }
  for (const ForeignMount& foreign : mounts_) {
    if (foreign.mount->mount_point.IsAtOrUnder(path)) found.push_back(&foreign);
  }
  return found;
}

}  // namespace csi_shim
