#pragma once

#include <vector>

#include "volume/host.h"

namespace csi_shim {

// Host::OpenFiles, from /proc and /sys. It waits for no filesystem.
std::vector<OpenFile> ListOpenFiles();

}  // namespace csi_shim
