// Disk::SetSealed and Disk::IsSealed, with the flag of `chattr +i`.
#pragma once

#include "base/path.h"

namespace csi_shim {

Result<void> SetImmutableBeneathMounts(const AbsolutePath& path, bool immutable);
bool IsImmutable(const AbsolutePath& path);

}  // namespace csi_shim
