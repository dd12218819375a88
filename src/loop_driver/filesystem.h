// Making, growing and copying filesystems. The programs run to their end even if the caller gives
// up, because half a mkfs or half a resize is worse than a late one.
#pragma once

#include <cstdint>
#include <ctime>
#include <string_view>

#include "base/error.h"
#include "base/path.h"

namespace csi_shim::loop {

inline constexpr std::string_view kDefaultFilesystem = "ext4";

bool IsSupportedFilesystem(std::string_view type);

// The least size on which `type` can be made.
std::int64_t SmallestSizeFor(std::string_view type);

// Over whatever is there, and durably.
Result<void> MakeFilesystem(std::string_view type, const AbsolutePath& device);

// Repairs an unmounted ext4 that is marked as having errors, as far as that is safe unattended.
Result<void> RepairIfMarked(const AbsolutePath& device);

// This one is journalled. For ext4 it needs CAP_SYS_RESOURCE.
Result<void> GrowMounted(std::string_view type, const AbsolutePath& device,
                         const AbsolutePath& mount_point);
// For ext4. If it is cut short, files are damaged.
Result<void> GrowUnmounted(const AbsolutePath& device);

// With owners, modes, times, links and attributes, and durably. It crosses no mount.
Result<void> CopyDirectory(const AbsolutePath& directory, const AbsolutePath& copy);
// Whether the ctime of `path`, or of anything in it, is later than `time`.
Result<bool> HasChangedSince(const AbsolutePath& path, timespec time);

}  // namespace csi_shim::loop
