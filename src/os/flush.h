// Getting what a workload has written onto its volume.
#pragma once

#include "base/path.h"
#include "base/time.h"

namespace csi_shim {

// syncfs of the filesystem at `path`, or fsync of the block device that it is. It runs in a child
// that is abandoned, with kRetry, if it hangs.
Result<void> FlushVolumeAt(const AbsolutePath& path, const Call& call);

}  // namespace csi_shim
