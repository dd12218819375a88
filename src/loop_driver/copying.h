// The data of a snapshot, a restore or a clone.
#pragma once

#include "loop_driver/presence.h"

namespace csi_shim::loop {

// Gives `draft`, which has no storage yet, what a power cut at one moment would leave in `source`.
// Needs the source's lock. kRefused if its writers can be neither held nor waited out.
// The two keep blocks in common only if they `may_share`, which no reserved room survives.
Result<void> CopyStorage(const Presence& source, const Volume& draft, bool may_share);

}  // namespace csi_shim::loop
