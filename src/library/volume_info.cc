#include "library/volume_info.h"

namespace csi_shim {
namespace {

StepState StepStateOf(Phase phase) {
  if (phase == Phase::kAbsent) return StepState::kAbsent;
  return phase == Phase::kDone || phase == Phase::kSkipped ? StepState::kDone
                                                           : StepState::kUncertain;
}

TargetState TargetStateOf(ListedState state) {
  switch (state) {
    case ListedState::kPending:
      return TargetState::kPending;
    case ListedState::kPublished:
      return TargetState::kPublished;
    case ListedState::kLost:
      return TargetState::kLost;
    case ListedState::kReleased:
      return TargetState::kReleased;
    default:
      return TargetState::kUncertain;
  }
}

}  // namespace

VolumeInfo InfoOfVolume(const VolumeStatus& status) {
  const VolumeState& state = status.state;
  VolumeInfo info = {.volume = status.volume,
                     .staging_path = state.staging_path.str(),
                     .attachment = StepStateOf(state.attachment.phase),
                     .stage = status.summary == ListedState::kStaged
                                  ? StepState::kDone
                                  : StepStateOf(state.stage.phase),
                     .in_use = status.in_use,
                     .problem = status.problem,
                     .pending_bytes = state.pending_size};
  if (status.staging == MountState::kLost) info.stage = StepState::kUncertain;
  if (const Settings* settings = state.CurrentSettings()) info.options = settings->options;
  for (const TargetStatus& target : status.targets) {
    const auto& record = target.target.body;
    const TargetState listed = TargetStateOf(target.summary);
    info.targets.push_back(
        record ? TargetInfo{record->path.str(), record->owner, listed, record->options}
               : TargetInfo{.state = listed});
  }
  return info;
}

}  // namespace csi_shim
