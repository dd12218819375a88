// Telling systemd how the daemon is doing. Without it, all of this does nothing.
#pragma once

#include <optional>

#include "base/time.h"

namespace csi_shim {

void NotifyReady();
void NotifyStopping();

// How often NotifyAlive must be called, if a watchdog is set.
std::optional<Duration> WatchdogPeriod();
void NotifyAlive();

}  // namespace csi_shim
