// vol_data.json, the one file that is enough to undo a stage.
#pragma once

#include <string>

#include "model/disk.h"
#include "model/state.h"

namespace csi_shim {

// Byte for byte as kubelet writes it.
std::string EncodeStagingRecord(const VolumeId& volume);

// What kubelet needs of a pod's record, or of a raw device's. `name` is the PV's.
std::string EncodePodRecord(const VolumeId& volume, std::string_view name, bool is_inline);
// Also takes a file that was repaired in an editor, and ignores keys that it does not need.
Result<VolumeId> DecodeStagingRecord(std::string_view bytes);

Stored<VolumeId> ReadStagingRecord(const Disk& disk, const AbsolutePath& file);

}  // namespace csi_shim
