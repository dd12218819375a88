// What is on a loop volume: the one place that decides to format. All need the volume's lock.
#pragma once

#include "loop_driver/access.h"
#include "loop_driver/presence.h"

namespace csi_shim::loop {

// Records that the volume may hold data in any form from now on.
Result<void> HandOutRaw(const Volume& volume);

// Puts back what a volume held before a growth that a crash has cut short. It comes before any use.
Result<void> UndoUnfinishedGrowth(const Presence& presence);

// Mounts the volume's filesystem. It is made if the volume is new, repaired if it has errors, and
// grown if it lags.
Result<void> MountContents(const Presence& presence, const AbsolutePath& staging,
                           const Access& access);

// Grows the filesystem that `mount` shows. kRefused if that has to wait for the next stage.
Result<void> GrowContents(const Presence& presence, const MountEntry& mount);

}  // namespace csi_shim::loop
