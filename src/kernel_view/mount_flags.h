#pragma once

#include <string>
#include <vector>

#include "model/mount_table.h"

namespace csi_shim {

// Those of the `asked` mount flags that the mount table would show for any filesystem, and does
// not. None of them can hold a credential. A filesystem spells its own options as it likes.
std::vector<std::string> FlagsNotShown(const MountEntry& mount,
                                       const std::vector<std::string>& asked);

}  // namespace csi_shim
