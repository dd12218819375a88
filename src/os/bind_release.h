// Undoing a bind mount that another program made.
#pragma once

#include "base/path.h"
#include "base/time.h"

namespace csi_shim {

enum class UnmountMode {
  kPlain,
  kForce,      // MNT_FORCE: the requests that wait for the filesystem's server fail first.
  kAbortOnly,  // They fail, and the mount stays, so that nothing is written beneath it.
};

// Removes the top layer at `target`, never lazily, from a child that is abandoned if it hangs.
Result<void> UnmountInChild(const AbsolutePath& target, const Call& call,
                            UnmountMode mode = UnmountMode::kPlain);

// Detaches the loop devices that were set up on the path `file`.
Result<void> DetachLoopDevicesOn(const AbsolutePath& file);

}  // namespace csi_shim
