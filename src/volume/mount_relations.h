// How the entries of one mount table relate to each other.
#pragma once

#include <functional>

#include "volume/mount_table.h"

namespace csi_shim {

// The other mounts of `mount`'s filesystem, or of the part of it that `mount` shows. Left out are
// those at or under `mount` itself, those that `is_known` accepts, and the twins that propagation
// made of either. With `only_later`, also those older than `mount`.
MountList OtherMountsOf(const MountList& table, const MountEntry& mount, bool only_later,
                        const std::function<bool(const MountEntry&)>& is_known);

// The mounts of another namespace, `theirs`, that sit at or under the directory which is `path` in
// `ours`, by whatever name they know it.
MountList MountsOnDirectory(const MountList& ours, const AbsolutePath& path,
                            const MountList& theirs);

}  // namespace csi_shim
