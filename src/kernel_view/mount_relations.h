// How the entries of one mount table relate to each other.
#pragma once

#include <functional>

#include "model/mount_index.h"

namespace csi_shim {

// What `mount` covers. Twins cover the same place.
Place PlaceOf(const MountEntry& mount, const MountsById& by_id);

inline bool IsNfs(const MountEntry& mount) {
  return mount.fs_type == "nfs" || mount.fs_type == "nfs4";
}

// Whether it shows a whole filesystem or a whole btrfs subvolume, and so can have its disks to
// itself.
bool IsWhole(const MountEntry& mount);

// Whether `part` shows what `whole` does, or a directory inside that.
inline bool ShowsPartOf(const MountEntry& part, const MountEntry& whole) {
  return part.device == whole.device && part.root.IsAtOrUnder(whole.root);
}

// Picks out the mounts that the caller can account for.
using MountFilter = std::function<bool(const MountEntry&)>;

// The older mounts of what `mount` shows, or of a part of that. Left out are those at or under
// `mount` itself, those that `is_known` accepts, and the twins that propagation made of either.
MountList OlderMountsOf(const MountIndex& table, const MountEntry& mount,
                        const MountFilter& is_known);

}  // namespace csi_shim
