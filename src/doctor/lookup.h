#pragma once

#include <string_view>
#include <vector>

#include "mounter/inventory.h"

namespace csi_shim::doctor {

// Those of `volumes` that a piece of a log line stands for: a handle, a unique name, a PV's name, a
// pod's uid, a staging directory's hash or its first eight digits or more, a path in or around one
// of their directories, or the device that is mounted there.
Result<std::vector<VolumeStatus>> LookUp(const MounterParts& parts,
                                         std::vector<VolumeStatus> volumes, std::string_view clue);

}  // namespace csi_shim::doctor
