#include "mounter/inventory.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "mounter/kernel_checks.h"
#include "store/staging_record.h"
#include "store/volume_reader.h"
#include "volume/kubelet_layout.h"

namespace csi_shim {
namespace {

TargetSummary Summarize(const MounterParts& parts, const Target& target) {
  if (target.released) return TargetSummary::kReleased;
  const auto lost = TargetIsLost(parts, target);
  if (lost && *lost) return TargetSummary::kLost;
  return lost && target.record && target.phase == Phase::kDone ? TargetSummary::kPublished
                                                               : TargetSummary::kUncertain;
}

// A kubelet confirms nothing on disk, and records no options. The mount is all the evidence.
TargetStatus StatusOfPodTarget(const MounterParts& parts, Target target) {
  if (!target.record) return {std::move(target)};
  const auto mount = parts.mounts.Find(target.record->path);
  const auto device_is_read_only = parts.host.IsReadOnlyDevice(target.record->path);
  if (!mount || !device_is_read_only || (!*mount && !*device_is_read_only)) {
    return {std::move(target)};
  }
  target.record->options.read_only =
      *device_is_read_only ? **device_is_read_only : (*mount)->read_only;
  return {std::move(target), TargetSummary::kPublished};
}

bool ServesAPod(const TargetStatus& status) {
  return status.target.pod && status.summary == TargetSummary::kPublished;
}

VolumeSummary SummarizeReadable(const MounterParts& parts, const VolumeState& state) {
  if (!state.staging.Exists()) {
    return state.attach == Phase::kDone && state.Users().empty() ? VolumeSummary::kAttached
                                                                 : VolumeSummary::kUncertain;
  }
  if (!state.record) {
    // A kubelet's, which confirms nothing on disk. The mount is the best evidence there is.
    const auto mounts = parts.mounts.AtOrUnder(state.staging_path);
    return mounts && !mounts->empty() ? VolumeSummary::kStaged : VolumeSummary::kUncertain;
  }
  const auto lost = StagingIsLost(parts, state);
  return state.stage == Phase::kDone && lost && !*lost ? VolumeSummary::kStaged
                                                       : VolumeSummary::kUncertain;
}

// Why a staging directory is in use by something that its record does not name. Empty if it is not.
std::string FindStagingProblem(const MounterParts& parts, VolumeState& state) {
  if (!state.staging.Exists()) {
    const auto mounts = parts.mounts.AtOrUnder(state.staging_path);
    if (!mounts) return mounts.error().message;
    if (mounts->empty()) return "";
    // A stage may have begun since we read, and its record comes before its mount.
    state.staging = ReadStagingRecord(parts.root.disk(), RecordBeside(state.staging_path));
    if (!state.staging.Exists()) return "something is mounted, and its record is gone";
    state.stage = Phase::kUncertain;
  }
  if (state.StagingIsMisplaced()) {
    return fmt::format("its record names another volume, {}", DisplayName(*state.staging.record));
  }
  return state.staging.damage;
}

}  // namespace

std::string_view NameOf(VolumeSummary summary) {
  constexpr std::array<std::string_view, 5> kNames = {"attached", "staged", "uncertain",
                                                      "unreadable", "pending"};
  return kNames.at(static_cast<std::size_t>(summary));
}

std::string_view NameOf(TargetSummary summary) {
  constexpr std::array<std::string_view, 5> kNames = {"published", "uncertain", "lost", "released",
                                                      "pending"};
  return kNames.at(static_cast<std::size_t>(summary));
}

VolumeStatus StatusOf(const MounterParts& parts, VolumeState state) {
  std::string staging_problem = FindStagingProblem(parts, state);
  VolumeStatus status = {.state = std::move(state), .problem = std::move(staging_problem)};
  status.volume = status.state.Identify();
  status.unidentified = !status.problem.empty();
  status.in_use = status.unidentified || status.state.IsRecordedInUse();
  if (status.problem.empty()) status.problem = status.state.attachment.damage;
  for (const Target& target : status.state.targets) {
    status.targets.push_back(target.pod ? StatusOfPodTarget(parts, target)
                                        : TargetStatus{target, Summarize(parts, target)});
    if (status.problem.empty()) status.problem = target.damage;
  }
  if (status.in_use && !status.volume) status.unidentified = true;
  status.summary =
      status.problem.empty() ? SummarizeReadable(parts, status.state) : VolumeSummary::kUnreadable;
  // A kubelet's driver may not stage, or may mount nothing when it does.
  if (status.problem.empty() && !status.state.record &&
      std::ranges::any_of(status.targets, ServesAPod)) {
    status.summary = VolumeSummary::kStaged;
  }
  return status;
}

Result<std::vector<VolumeStatus>> ListVolumes(const MounterParts& parts,
                                              const std::set<VolumeKey>& unchanged) {
  KubeletTree tree = CSI_TRY(ReadKubeletTree(parts.root));
  for (const PodUse& use : tree.unrecorded) {
    const auto mounts = parts.mounts.AtOrUnder(use.target);
    if (!mounts || !mounts->empty()) AddUnrecordedUser(tree, use);
  }
  std::vector<VolumeState> states = CSI_TRY(ReadAllVolumes(parts.root, tree, unchanged));
  std::vector<VolumeStatus> volumes;
  volumes.reserve(states.size());
  for (VolumeState& state : states) {
    VolumeStatus status = StatusOf(parts, std::move(state));
    if (status.IsPresent()) volumes.push_back(std::move(status));
  }
  return volumes;
}

bool VolumeStatus::HasStagingPath() const {
  if (state.key.driver_directory() == kUnnamedDirectory) return false;
  return state.staging.Exists() || std::ranges::none_of(state.targets, [](const Target& target) {
           return target.pod && target.pod->is_inline;
         });
}

const AbsolutePath& VolumeStatus::Where() const {
  const auto of_pod = std::ranges::find_if(
      state.targets, [](const Target& target) { return target.pod.has_value(); });
  return HasStagingPath() || of_pod == state.targets.end() ? state.staging_path
                                                           : of_pod->pod->target;
}

InUseReport ReportInUse(const std::vector<VolumeStatus>& volumes) {
  std::set<std::string> names;
  InUseReport report;
  for (const VolumeStatus& status : volumes) {
    if (status.in_use && status.volume) names.insert(UniqueName(*status.volume));
    if (status.state.staging.record) names.insert(UniqueName(*status.state.staging.record));
    if (status.unidentified) report.unidentified.push_back(status.Where().str());
  }
  report.volumes.assign(names.begin(), names.end());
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
    if (state.creation || StatusOf(parts, std::move(state)).IsPresent()) drivers.push_back(driver);
  }
  if (drivers.size() > 1) {
    return Usage("several drivers have a volume {}: {}", Quoted(handle), Join(drivers, ", "))
        .WithHint("choose one with --driver");
  }
  return drivers.empty() ? leftover : drivers.front();
}

}  // namespace csi_shim
