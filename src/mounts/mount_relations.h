// How the entries of one mount table relate to each other.
#pragma once

#include <functional>
#include <unordered_map>
#include <utility>

#include "volume/mount_table.h"

namespace csi_shim {

// The directory that a mount covers, as a filesystem and a path within it. Twins cover the same
// one. Where the table does not show the filesystem, it is 0 and the mount point.
using Place = std::pair<dev_t, AbsolutePath>;

// Points into the table.
using MountsById = std::unordered_map<int, const MountEntry*>;

MountsById IndexById(const MountList& table);
Place PlaceOf(const MountEntry& mount, const MountsById& by_id);

// Whether `part` shows what `whole` does, or a directory inside that.
inline bool ShowsPartOf(const MountEntry& part, const MountEntry& whole) {
  return part.device == whole.device && part.root.IsAtOrUnder(whole.root);
}

// Picks out the mounts that the caller can account for.
using MountFilter = std::function<bool(const MountEntry&)>;

// The other mounts of `mount`'s filesystem, or of the part of it that `mount` shows. Left out are
// those at or under `mount` itself, those that `is_known` accepts, and the twins that propagation
// made of either. With `only_later`, also those older than `mount`.
MountList OtherMountsOf(const MountList& table, const MountEntry& mount, bool only_later,
                        const MountFilter& is_known);

}  // namespace csi_shim
