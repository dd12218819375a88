#include "reconcile/repair_rules.h"

#include <algorithm>
#include <system_error>

#include "base/text.h"

namespace csi_shim {
namespace {

bool HasWish(const std::vector<Wish>& wishes, const AbsolutePath& target, Wish::Kind kind) {
  return std::ranges::any_of(wishes, [&](const Wish& wish) {
    return wish.kind == kind && wish.mount.request.target == target;
  });
}

MountHealth::State HealthAt(const Observed& observed, const AbsolutePath& path) {
  const auto found = observed.sick_mounts.find(path);
  return found == observed.sick_mounts.end() ? MountHealth::State::kHealthy : found->second.state;
}

// Confirmed in this boot, and the kernel no longer agrees.
bool HasLostItsStaging(const VolumeStatus& status) {
  return status.state.stage == Phase::kDone && status.summary == VolumeSummary::kUncertain;
}

}  // namespace

bool IsWhollyDeclared(const VolumeState& state, const std::vector<Wish>& wishes) {
  return !state.StageIsPinned() && std::ranges::all_of(state.Users(), [&](const Target* user) {
    return user->record && user->record->owner != kManualOwner &&
           HasWish(wishes, user->record->path, Wish::Kind::kWanted);
  });
}

Verdict Judge(const VolumeStatus& status, const Observed& observed, const Wish& wish,
              const std::vector<Wish>& wishes) {
  const VolumeState& state = status.state;
  const AbsolutePath& path = wish.mount.request.target;
  if (HasWish(wishes, path, Wish::Kind::kWithdrawn)) return Verdict::kWaiting;
  const MountHealth::State at_staging = HealthAt(observed, state.staging_path);
  const MountHealth::State at_target = HealthAt(observed, path);
  if (at_staging == MountHealth::State::kHung || at_target == MountHealth::State::kHung) {
    return Verdict::kHung;
  }
  const Target* target = state.FindTarget(path);
  if (target == nullptr || !target->record || target->record->owner != wish.mount.owner ||
      target->released || target->phase != Phase::kDone ||
      target->record->options.read_only != wish.mount.request.target_options.read_only) {
    return Verdict::kMount;
  }
  const bool is_published =
      status.targets.at(target - state.targets.data()).summary == TargetSummary::kPublished &&
      at_target == MountHealth::State::kHealthy;
  if (HasLostItsStaging(status) || at_staging == MountHealth::State::kBroken) {
    if (IsWhollyDeclared(state, wishes)) return Verdict::kMount;
    return is_published ? Verdict::kSound : Verdict::kNotAllOurs;
  }
  const bool is_attached = state.attach == Phase::kDone || state.attach == Phase::kAbsent;
  return is_published && is_attached && state.stage == Phase::kDone ? Verdict::kSound
                                                                    : Verdict::kMount;
}

std::vector<Wish> UnfinishedTeardowns(const VolumeState& state, const std::vector<Wish>& wishes) {
  std::vector<Wish> unfinished;
  for (const Target& target : state.targets) {
    const auto& record = target.record;
    if (!target.released || !record || record->owner == kManualOwner ||
        HasWish(wishes, record->path, Wish::Kind::kWanted) ||
        HasWish(wishes, record->path, Wish::Kind::kWithdrawn)) {
      continue;
    }
    unfinished.push_back(
        {{{record->volume, record->path}, {}, record->owner}, Wish::Kind::kUndeclared});
  }
  return unfinished;
}

std::string DescribeTrouble(const VolumeStatus& status, const Observed& observed) {
  std::vector<std::string> troubles;
  if (!status.problem.empty()) troubles.push_back(status.problem);
  if (HasLostItsStaging(status)) troubles.emplace_back("its staging mount is lost");
  for (const auto& [path, health] : observed.sick_mounts) {
    troubles.push_back(health.state == MountHealth::State::kHung
                           ? fmt::format("the mount at {} is hung", path)
                           : fmt::format("the mount at {} is broken: {}", path,
                                         std::generic_category().message(health.os_error)));
  }
  if (observed.seems_detached) troubles.emplace_back("the driver says that it is not attached");
  if (!observed.notice.empty()) troubles.push_back(observed.notice);
  return Join(troubles, "; ");
}

}  // namespace csi_shim
