#include "reconcile/health_check.h"

#include <set>

#include "mounter/driver_health.h"
#include "store/volume_reader.h"

namespace csi_shim {

std::vector<std::string> HealthChecks::Tick(const ChangeFeed& feed) {
  const MutexLock lock(mutex_);
  std::erase_if(rounds_, [](const auto& round) { return round.second.left.empty(); });
  if (ticks_++ % kSlices == 0) {
    std::map<std::string, Round> fresh;
    for (auto& report : feed.All()) {
      if (!report->in_use || !report->volume) continue;
      Round& round = fresh[report->volume->driver];
      round.slice = round.left.size() / kSlices + 1;
      round.left.push_back(std::move(report));
    }
    rounds_.merge(fresh);  // A slow driver finishes its round first.
  }
  std::vector<std::string> drivers;
  drivers.reserve(rounds_.size());
  for (const auto& round : rounds_) drivers.push_back(round.first);
  return drivers;
}

HealthChecks::Reports HealthChecks::TakeSlice(const std::string& driver) {
  const MutexLock lock(mutex_);
  auto& [left, slice] = rounds_[driver];
  Reports taken(left.end() - static_cast<std::ptrdiff_t>(std::min(slice, left.size())), left.end());
  left.resize(left.size() - taken.size());
  return taken;
}

void HealthChecks::PassOver(const std::string& driver, const std::string& endpoint) {
  const MutexLock lock(mutex_);
  // A volume with a problem may have an ailment to clear, from before the driver was replaced.
  std::erase_if(rounds_[driver].left, [&](const auto& report) {
    return report->endpoint == endpoint && report->problem.empty();
  });
}

std::vector<VolumeKey> HealthChecks::AskNextSlice(const ReconcileParts& parts,
                                                  const std::string& driver, std::stop_token stop) {
  constexpr Duration kLongestCall = std::chrono::seconds(10);
  const Operation operation = {
      .call = AtMost({.timeout = parts.call_timeout, .stop = stop}, kLongestCall)};
  std::set<std::string> silent_endpoints;
  std::vector<VolumeKey> keys;
  for (const auto& report : TakeSlice(driver)) {
    if (stop.stop_requested()) break;
    const VolumeKey& key = report->key;
    const TimePoint asked = parts.clock.Now();
    std::string ailment;
    if (!silent_endpoints.contains(report->endpoint)) {
      const auto state = ReadVolume(parts.mounter.root, key);
      if (state && !state->IsRecordedInUse()) continue;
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
  for (const std::string& endpoint : silent_endpoints) PassOver(driver, endpoint);
  return keys;
}

}  // namespace csi_shim
