#include "reconcile/health_check.h"

#include "mounter/driver_health.h"
#include "store/volume_reader.h"

namespace csi_shim {

std::set<std::string> HealthChecks::Drivers(const ChangeFeed& feed) {
  std::set<std::string> drivers;
  for (const auto& report : feed.All()) {
    if (report->in_use && report->volume) drivers.insert(report->volume->driver);
  }
  return drivers;
}

std::size_t HealthChecks::TakeTurn(const std::string& driver) {
  const MutexLock lock(mutex_);
  return turns_[driver]++ % kSlices;
}

std::vector<VolumeKey> HealthChecks::AskNextSlice(const ReconcileParts& parts,
                                                  const std::string& driver, std::stop_token stop) {
  constexpr Duration kLongestCall = std::chrono::seconds(10);
  const Operation operation = {
      .call = AtMost({.timeout = parts.call_timeout, .stop = stop}, kLongestCall)};
  const std::size_t slice = TakeTurn(driver);
  std::set<std::string> silent_endpoints;
  std::vector<VolumeKey> keys;
  for (const auto& report : parts.feed.All()) {
    const VolumeKey& key = report->key;
    if (!report->in_use || !report->volume || report->volume->driver != driver ||
        std::hash<std::string>()(report->volume->handle) % kSlices != slice ||
        stop.stop_requested()) {
      continue;
    }
    const TimePoint asked = parts.clock.Now();
    std::string ailment;
    if (!silent_endpoints.contains(report->endpoint)) {
      const auto state = ReadVolume(parts.mounter.root, key);
      const auto condition = state ? AskHealth(parts.mounter, *state, operation) : state.error();
      if (!condition) continue;
      if (!*condition) silent_endpoints.insert(report->endpoint);
      ailment = Describe(condition->value_or(VolumeCondition()));
    }
    if (ailment == parts.observations.Of(key).ailment) continue;
    parts.observations.Update(key, [&](Observed& observed) {
      if (observed.mounts_changed < asked) observed.ailment = ailment;
    });
    keys.push_back(key);
  }
  return keys;
}

}  // namespace csi_shim
