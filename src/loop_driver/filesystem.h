// Making and growing filesystems. The programs run to their end even if the caller gives up,
// because half a mkfs or half a resize is worse than a late one.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/path.h"

namespace csi_shim::loop {

inline constexpr std::string_view kDefaultFilesystem = "ext4";

bool IsSupportedFilesystem(std::string_view type);

// The least size on which `type` can be made.
std::int64_t SmallestSizeFor(std::string_view type);

Result<void> MakeFilesystem(std::string_view type, const AbsolutePath& device);

// xfs grows only while it is mounted. ext4 always can while it is not.
bool GrowsUnmounted(std::string_view type);
Result<void> GrowUnmounted(const AbsolutePath& device);
Result<void> GrowMounted(std::string_view type, const AbsolutePath& device,
                         const AbsolutePath& mount_point);

}  // namespace csi_shim::loop
