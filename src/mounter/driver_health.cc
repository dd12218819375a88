#include "mounter/driver_health.h"

#include "mounter/observe.h"

namespace csi_shim {
namespace {

bool ShowsVolume(MountState state) {
  return state != MountState::kLost && state != MountState::kForeign;
}

}  // namespace

Result<std::optional<VolumePaths>> LivePathsOf(const MounterParts& parts, const VolumeState& state,
                                               DriverSession& driver) {
  if (!state.vol_data.body) return std::nullopt;
  std::optional<AbsolutePath> staging;
  if (CSI_TRY(driver.FindDriver())->traits().stages)
    staging = driver.PathForDriver(state.staging_path);

  std::optional<VolumePaths> of_reader;
  for (const Target* user : state.Users()) {
    if (user->phase != Phase::kDone || !user->body) continue;
    const AbsolutePath& path = user->body->path;
    if (!ShowsVolume(CSI_TRY(StateOfTarget(parts, state, path, user)))) continue;
    // A filesystem cannot be grown through a read-only mount.
    if (!user->body->options.read_only) return VolumePaths{path, staging};
    of_reader = {path, staging};
  }
  if (of_reader && driver.settings().options.block == true) return of_reader;
  const bool is_staged = !state.stage.body || state.stage.phase == Phase::kDone ||
                         state.stage.phase == Phase::kSkipped;
  if (staging && is_staged && ShowsVolume(CSI_TRY(StateOfStaging(parts, state)))) {
    return VolumePaths{*staging, staging};
  }
  return of_reader;
}

Result<std::optional<VolumeCondition>> AskHealth(const MounterParts& parts,
                                                 const VolumeState& state,
                                                 const Operation& operation,
                                                 const AbsolutePath* mounted) {
  DriverSession session(parts, operation, state, state.Identify());
  Driver* driver = CSI_TRY(session.FindDriver());
  if (!driver->traits().reports_health) return std::nullopt;
  std::optional<VolumePaths> paths;
  if (mounted == nullptr) {
    paths = CSI_TRY(LivePathsOf(parts, state, session));
  } else {
    paths = {session.PathForDriver(*mounted)};
    if (driver->traits().stages) paths->staging = session.PathForDriver(state.staging_path);
  }
  if (!paths) return VolumeCondition();
  VolumeCondition condition = CSI_TRY(session.Send(
      "health", [&](const Call& call) { return driver->Health(session.volume(), *paths, call); }));
  condition.message = condition.message.empty() ? "" : session.Redact(condition.message);
  return condition;
}

std::string Describe(const VolumeCondition& condition) {
  if (!condition.abnormal) return "";
  return "the driver reports it abnormal" +
         (condition.message.empty() ? "" : ": " + condition.message);
}

}  // namespace csi_shim
