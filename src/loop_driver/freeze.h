// Stopping a filesystem's writers for a moment, so that its image can be copied.
#pragma once

#include <functional>

#include "loop_driver/presence.h"

namespace csi_shim::loop {

// Runs `work` while the volume's filesystem, which `mount` shows, is frozen. A helper process thaws
// it if we die meanwhile. One that someone else has frozen stays so.
Result<void> WhileFrozen(const Volume& volume, const MountEntry& mount,
                         const std::function<Result<void>()>& work);

// For when the helper was killed with us, as a whole container is. Needs the volume's lock.
Result<void> ThawIfLeftFrozen(const Presence& presence);

}  // namespace csi_shim::loop
