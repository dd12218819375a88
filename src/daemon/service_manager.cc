#include "daemon/service_manager.h"

#include <systemd/sd-daemon.h>

#include <cstdint>

namespace csi_shim {

void NotifyReady() { sd_notify(0, "READY=1"); }

void NotifyStopping() { sd_notify(0, "STOPPING=1"); }

std::optional<Duration> WatchdogPeriod() {
  std::uint64_t limit = 0;
  if (sd_watchdog_enabled(0, &limit) <= 0) return std::nullopt;
  return std::chrono::ceil<Duration>(std::chrono::microseconds(limit / 3));
}

void NotifyAlive() { sd_notify(0, "WATCHDOG=1"); }

}  // namespace csi_shim
