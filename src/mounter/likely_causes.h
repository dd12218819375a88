#pragma once

#include "mounter/job.h"

namespace csi_shim {

// The error of a failed stage or publish, with what we know that could explain it. `directory` is
// where the driver was to mount.
Error WithLikelyCause(Job& job, const VolumeRequest& request, const AbsolutePath& directory,
                      const Error& error);

}  // namespace csi_shim
