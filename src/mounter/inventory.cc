#include "mounter/inventory.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "mounter/observe.h"
#include "store/copy_records.h"
#include "store/staging_record.h"
#include "store/volume_names.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

// Whether the path does not lead to the volume, although it should.
bool IsMissing(MountState mount) {
  return mount == MountState::kLost || mount == MountState::kForeign ||
         mount == MountState::kBroken;
}

// A kubelet confirms nothing on disk, and records no options. The mount is all the evidence.
void TakeKernelsWord(const MounterParts& parts, TargetStatus& status) {
  TargetBody& record = status.target.body.value();
  const auto occupant = OccupantOf(parts.kernel(), record.path);
  if (!occupant || !*occupant) return;
  record.options.read_only = occupant->IsReadOnly();
  status.summary = ListedState::kPublished;
}

TargetStatus StatusOfTarget(const MounterParts& parts, const VolumeState& state,
                            const Target& target) {
  TargetStatus status = {target};
  if (target.released) status.summary = ListedState::kReleased;
  if (target.released || !target.body) return status;
  const auto mount = StateOfTarget(parts, state, target.body->path, &target);
  if (!mount) {
    status.mount = mount.error().os_error == ETIMEDOUT ? MountState::kHung : MountState::kLost;
    return status;
  }
  status.mount = *mount;
  if (target.pod) {
    TakeKernelsWord(parts, status);
  } else if (IsMissing(*mount) || target.phase == Phase::kLapsed) {
    status.summary = ListedState::kLost;
  } else if (target.phase == Phase::kDone) {
    status.summary = ListedState::kPublished;
  } else if (target.phase == Phase::kUnsent && !IsManual(target.body->owner)) {
    status.summary = ListedState::kPending;
  }
  return status;
}

ListedState Summarize(const VolumeStatus& status) {
  const VolumeState& state = status.state;
  const auto has_target = [&](ListedState summary) {
    return std::ranges::count(status.targets, summary, &TargetStatus::summary) > 0;
  };
  if (!status.problem.empty()) return ListedState::kUnreadable;
  // A kubelet's driver may not stage, or may mount nothing when it does.
  if (!state.stage.body && (IsMounted(status.staging) || has_target(ListedState::kPublished))) {
    return ListedState::kStaged;
  }
  if (state.stage.phase == Phase::kDone || state.stage.phase == Phase::kSkipped) {
    return IsMissing(status.staging) ? ListedState::kUncertain : ListedState::kStaged;
  }
  if (status.in_use) return ListedState::kUncertain;
  if (state.attachment.phase == Phase::kDone) return ListedState::kAttached;
  return state.attachment.phase == Phase::kAbsent && has_target(ListedState::kPending)
             ? ListedState::kPending
             : ListedState::kUncertain;
}

// Why a staging directory is in use by something that its record does not name. Empty if it is not.
std::string FindStagingProblem(const MounterParts& parts, VolumeStatus& status) {
  VolumeState& state = status.state;
  const auto staging = StateOfStaging(parts, state);
  status.staging = staging ? *staging : MountState::kLost;
  if (!state.vol_data.Exists()) {
    if (!staging) return staging.error().message;
    if (!IsMounted(*staging)) return "";
    // A stage may have begun since we read, and its record comes before its mount.
    state.vol_data = ReadStagingRecord(parts.root.disk(), RecordBeside(state.staging_path));
    if (!state.vol_data.Exists()) return "something is mounted, and its record is gone";
    state.stage.phase = Phase::kUncertain;
  }
  if (state.StagingIsMisplaced()) {
    return fmt::format("its record names another volume, {}", DisplayName(*state.vol_data.body));
  }
  return state.vol_data.damage;
}

// What the kernel shows to be wrong at one of the volume's paths. Empty if nothing.
std::string TroubleAt(const MounterParts& parts, const VolumeState& state, const AbsolutePath& path,
                      MountState mount) {
  const MountIdentity* confirmed = state.IdentityAt(path);
  if (mount == MountState::kForeign) return fmt::format("the mount at {} is a stranger's", path);
  if (mount == MountState::kLost && confirmed != nullptr &&
      confirmed->boot_id == parts.root.boot_id() &&
      confirmed->seen_from != parts.mounts.OwnNamespace()) {
    return fmt::format("{} was mounted in the mount namespace mnt:[{}], and this is mnt:[{}]", path,
                       confirmed->seen_from, parts.mounts.OwnNamespace());
  }
  if (!IsMounted(mount)) return "";
  const auto occupant = OccupantOf(parts.kernel(), path);
  if (!occupant) return occupant.error().message;
  const MountHealth health = VisibleHealth(parts.kernel(), *occupant, confirmed);
  if (!health.IsSound()) return Describe(path, health);
  if (mount != MountState::kBroken) return "";
  return fmt::format("{} shows {}", path,
                     occupant->mount ? "the bare staging directory" : "a device that is gone");
}

// The first will do: a target's trouble is mostly its staging mount's too.
std::string FindMountProblem(const MounterParts& parts, const VolumeStatus& status) {
  const VolumeState& state = status.state;
  std::string problem = TroubleAt(parts, state, state.staging_path, status.staging);
  if (problem.empty() && state.stage.phase == Phase::kDone && status.staging == MountState::kLost) {
    return "its staging mount is lost";
  }
  for (const auto& [target, summary, mount] : status.targets) {
    if (!problem.empty() || !target.body || !MayHaveActed(target.phase)) continue;
    problem = TroubleAt(parts, state, target.body->path, mount);
  }
  return problem;
}

}  // namespace

std::string_view NameOf(ListedState state) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"attached", "staged", "uncertain", "unreadable", "pending",
                                       "published", "lost", "released", "created"});
  return kNames.at(static_cast<std::size_t>(state));
}

VolumeStatus StatusOf(const MounterParts& parts, VolumeState state) {
  VolumeStatus status = {.state = std::move(state)};
  status.problem = FindStagingProblem(parts, status);
  status.volume = status.state.Identify();
  status.in_use = !status.problem.empty() || status.state.IsRecordedInUse();
  status.unidentified = !status.problem.empty() || (status.in_use && !status.volume);
  if (status.problem.empty()) status.problem = status.state.attachment.damage;
  if (status.problem.empty() && status.in_use) status.problem = status.state.stage.damage;
  const bool has_users = !status.state.Users().empty();
  for (const Target& target : status.state.targets) {
    // Beside other users no unmount is unfinished, so a released record would only puzzle.
    if (target.released && has_users) continue;
    status.targets.push_back(StatusOfTarget(parts, status.state, target));
    if (status.problem.empty()) status.problem = target.damage;
  }
  status.summary = Summarize(status);
  if (status.problem.empty()) status.problem = FindMountProblem(parts, status);
  return status;
}

Result<std::vector<VolumeStatus>> ListVolumes(const MounterParts& parts,
                                              const KeyFilter& is_unchanged) {
  KubeletTree tree = CSI_TRY(ReadKubeletTree(parts.root));
  for (const PodUse& use : tree.unrecorded) {
    const auto mounts = parts.mounts.AtOrUnder(use.target);
    if (!mounts || !mounts->empty()) AddUnrecordedUser(tree, use);
  }
  std::vector<VolumeState> states = CSI_TRY(ReadAllVolumes(parts.root, tree, is_unchanged));
  std::vector<VolumeStatus> volumes;
  volumes.reserve(states.size());
  for (VolumeState& state : states) {
    VolumeStatus status = StatusOf(parts, std::move(state));
    if (status.IsPresent()) volumes.push_back(std::move(status));
  }
  return volumes;
}

Result<std::vector<VolumeStatus>> ListAbsentVolumes(const MounterParts& parts) {
  std::map<VolumeKey, VolumeStatus> known;
  std::vector<VolumeState> states = CSI_TRY(ReadAllVolumes(parts.root));
  for (VolumeState& state : states) {
    const VolumeKey key = state.key;
    known.emplace(key, StatusOf(parts, std::move(state)));
  }
  std::set<VolumeKey> named;
  const auto names = CSI_TRY(ReadVolumeNames(parts.root));
  for (const auto& [volume, name] : names) {
    const VolumeKey key = CSI_TRY(VolumeKey::Of(volume));
    known.emplace(key, VolumeStatus{EmptyState(parts.root.layout(), key)}).first->second.volume =
        volume;
    named.insert(key);
  }
  std::vector<VolumeStatus> absent;
  for (auto& [key, status] : known) {
    if (status.IsPresent() || !(status.state.creation.Exists() || named.contains(key))) continue;
    status.summary = ListedState::kCreated;
    status.problem = status.state.creation.damage;
    absent.push_back(std::move(status));
  }
  return absent;
}

bool VolumeStatus::HasStagingPath() const {
  if (!state.place.exists) return false;
  return state.vol_data.Exists() || std::ranges::none_of(state.targets, [](const Target& target) {
           return target.pod && target.pod->is_inline;
         });
}

const AbsolutePath& VolumeStatus::Where() const {
  const auto of_pod = std::ranges::find_if(
      state.targets, [](const Target& target) { return target.pod.has_value(); });
  return HasStagingPath() || of_pod == state.targets.end() ? state.staging_path
                                                           : of_pod->pod->target;
}

std::set<VolumeId> VolumesInUseAmong(const std::vector<VolumeStatus>& volumes) {
  std::set<VolumeId> in_use;
  for (const VolumeStatus& status : volumes) {
    if (status.in_use && status.volume) in_use.insert(*status.volume);
    if (status.state.vol_data.body) in_use.insert(*status.state.vol_data.body);
  }
  return in_use;
}

InUseReport ReportInUse(const std::vector<VolumeStatus>& volumes) {
  InUseReport report;
  for (const VolumeId& volume : VolumesInUseAmong(volumes))
    report.volumes.push_back(UniqueName(volume));
  std::ranges::sort(report.volumes);
  for (const VolumeStatus& status : volumes) {
    if (status.unidentified) report.unidentified.push_back(status.Where().str());
  }
  return report;
}

Result<std::optional<std::string>> DriverOfHandle(const MounterParts& parts,
                                                  std::string_view handle) {
  CSI_TRY(CheckHandle(handle));
  std::vector<VolumeState> states = CSI_TRY(ReadVolumesWithHandle(parts.root, handle));
  std::vector<std::string> drivers;
  std::optional<std::string> leftover;
  for (VolumeState& state : states) {
    const std::string driver = state.key.DriverName();
    if (!CheckDriverName(driver)) continue;
    leftover = driver;
    if (state.creation.Exists() || StatusOf(parts, std::move(state)).IsPresent())
      drivers.push_back(driver);
  }
  if (drivers.size() > 1) {
    return Usage("several drivers have a volume {}: {}", Quoted(handle), Join(drivers, ", "))
        .WithHint("choose one", {.option = "driver"});
  }
  return drivers.empty() ? leftover : drivers.front();
}

Result<std::vector<VolumeId>> VolumesCalled(const MounterParts& parts, std::string_view text,
                                            const std::optional<std::string>& driver,
                                            bool handle_wins) {
  std::vector<VolumeId> found;
  const auto add = [&](const VolumeId& volume) {
    if (volume.driver == driver.value_or(volume.driver) && std::ranges::count(found, volume) == 0) {
      found.push_back(volume);
    }
  };
  const auto with_handle = CSI_TRY(ReadVolumesWithHandle(parts.root, text));
  for (const VolumeState& state : with_handle) {
    if (state.creation.Exists() || StatusOf(parts, state).IsPresent()) {
      add({state.key.DriverName(), std::string(text)});
    }
  }
  if (handle_wins && !found.empty()) return found;
  std::ranges::for_each(CSI_TRY(ReadVolumesNamed(parts.root, text)), add);
  return found;
}

Result<VolumeId> WithHandle(const MounterParts& parts, const VolumeId& volume) {
  // Nearly always there is no such name, which one look tells.
  if (!CheckHandle(volume.handle) || CSI_TRY(ReadVolumesNamed(parts.root, volume.handle)).empty())
    return volume;
  return CSI_TRY(VolumeOfName(parts, volume.handle, volume.driver)).value_or(volume);
}

Result<std::optional<VolumeId>> VolumeToDelete(const MounterParts& parts, const VolumeId& named,
                                               bool is_dry_run) {
  CSI_TRY(VolumeKey::Of(named));
  const auto& [driver, text] = named;
  const auto found = CSI_TRY(VolumesCalled(parts, text, driver, /*handle_wins=*/false));
  if (found.size() > 1)
    return Usage("{} is ambiguous: several volumes have that handle or name", Quoted(text));
  const bool is_pending = CSI_TRY(PendingCopies(parts.root).Read(driver, text)).has_value();
  if (found.empty() && !is_pending)
    return CSI_TRY(IsRetiredName(parts.root, driver, text)) ? std::nullopt : std::optional(named);
  VolumeId volume = is_pending ? named : found.front();
  if (!is_dry_run && (is_pending || volume != named)) CSI_TRY(RetireName(parts.root, driver, text));
  return volume;
}

Result<std::optional<VolumeId>> VolumeOfName(const MounterParts& parts, std::string_view name,
                                             const std::optional<std::string>& driver) {
  const auto found = CSI_TRY(VolumesCalled(parts, name, driver, /*handle_wins=*/true));
  if (found.size() == 1) return found.front();
  const auto is_by_handle = [&](const VolumeId& volume) { return volume.handle == name; };
  if (std::ranges::all_of(found, is_by_handle)) return std::nullopt;
  std::vector<std::string> shown;
  std::ranges::transform(found, std::back_inserter(shown), DisplayName);
  return Usage("several volumes have the name {}: {}", Quoted(name), Join(shown, ", "))
      .WithHint("give the handle, or choose the driver", {.option = "driver"});
}

}  // namespace csi_shim
