#include "reconcile/attachment_check.h"

#include <map>
#include <set>

#include "mounter/driver_session.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

// Volumes of one driver can have been attached through different sockets, or to an earlier node id.
struct Route {
  std::string node_endpoint;
  std::string controller_endpoint;
  std::string node_id;

  friend std::strong_ordering operator<=>(const Route&, const Route&) = default;
};

std::map<Route, std::vector<VolumeRequest>> AttachedVolumes(const ReconcileParts& parts,
                                                            const std::string& driver) {
  std::map<Route, std::vector<VolumeRequest>> routes;
  for (const auto& report : parts.feed.All()) {
    if (report->attached != true || report->key.DriverName() != driver) continue;
    const auto state = ReadVolume(parts.mounter.root, report->key);
    if (!state || !state->attachment.body) continue;
    const AttachmentBody& record = *state->attachment.body;
    const auto& [volume, options, endpoints] = record.settings;
    routes[{endpoints.node, endpoints.controller, record.node_id}].push_back(
        {.volume = volume,
         .fs_type = options.fs_type.value_or(""),
         .read_only = record.read_only,
         .context = options.context.value_or(StringMap())});
  }
  return routes;
}

// The driver's own words stay out, since nothing here knows every volume's secrets.
std::string WithoutDriversWords(const Error& error) {
  const int status = error.grpc_status;
  return "the driver gave no answer" +
         (status == 0 ? "" : fmt::format(" (gRPC status {})", status));
}

}  // namespace

std::vector<std::string> DriversWithAttachments(const ChangeFeed& feed) {
  std::set<std::string> drivers;
  for (const auto& report : feed.All()) {
    if (report->attached == true) drivers.insert(report->key.DriverName());
  }
  return {drivers.begin(), drivers.end()};
}

Result<std::vector<VolumeKey>> CheckAttachments(const ReconcileParts& parts,
                                                const std::string& driver, std::stop_token stop) {
  const Call call = {.timeout = parts.call_timeout, .stop = std::move(stop)};
  const TimePoint asked = parts.clock.Now();
  std::vector<VolumeKey> keys;
  std::optional<Error> problem;
  for (const auto& [route, volumes] : AttachedVolumes(parts, driver)) {
    const auto attacher = parts.mounter.drivers.FindAttacher(
        {.name = driver, .recorded = {route.node_endpoint, route.controller_endpoint}}, call);
    if (attacher && !*attacher) continue;
    const auto ask = [&](const Call& limits) {
      return (*attacher)->AreAttached(volumes, route.node_id, limits);
    };
    const auto verdicts =
        attacher ? CallDriver(parts.mounter, driver, "verify", call, ask, WithoutDriversWords)
                 : attacher.error();
    if (!verdicts) {
      problem = verdicts.error();
      continue;
    }
    for (const VolumeRequest& request : volumes) {
      const auto verdict = verdicts->find(request.volume.handle);
      if (verdict == verdicts->end()) continue;
      const VolumeKey key = CSI_TRY(VolumeKey::Of(request.volume));
      if (verdict->second && !parts.observations.Of(key).seems_detached) continue;
      parts.observations.Update(key, [&](Observed& observed) {
        if (observed.attachment_changed < asked) observed.seems_detached = !verdict->second;
      });
      keys.push_back(key);
    }
  }
  if (problem && keys.empty()) return *problem;
  return keys;
}

}  // namespace csi_shim
