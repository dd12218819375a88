#include "conformance/history/lifecycle.h"

#include <algorithm>

#include "base/check.h"
#include "base/text.h"

namespace csi_shim::conformance::history {
namespace {

bool IsPublish(Move move) { return move == Move::kPublish || move == Move::kPublishReadOnly; }

bool IsCopy(Move move) { return move == Move::kRestore || move == Move::kClone; }

// These need a target that is live.
bool UsesTarget(Move move) {
  return (move >= Move::kExpand && move <= Move::kFormat) || move == Move::kLoseTarget;
}

bool HasTarget(Move move) {
  return IsPublish(move) || move == Move::kUnpublish || UsesTarget(move);
}

bool HasNoTarget(const VolumeState& volume) {
  return std::ranges::count(volume.targets, Mount::kNone, &TargetState::mount) == kTargets;
}

void LoseMounts(VolumeState& volume) {
  if (volume.staging == Mount::kLive) volume.staging = Mount::kLost;
  for (TargetState& target : volume.targets) {
    if (target.mount == Mount::kLive) target.mount = Mount::kLost;
  }
}

// The step just before one that is not allowed yet.
Action StepBefore(const Action& action, const VolumeState& volume) {
  const auto step = [&](Move move) { return Action{move, action.volume, action.target}; };
  const bool goes_down = action.move >= Move::kUnpublish && action.move <= Move::kDelete;
  if (!volume.exists) return step(Move::kCreate);
  if (UsesTarget(action.move)) return step(Move::kPublish);
  if (!goes_down && action.move != Move::kRelocate)
    return step(volume.is_attached ? Move::kStage : Move::kAttach);
  for (std::size_t target = 0; target < kTargets; ++target) {
    if (volume.targets.at(target).mount != Mount::kNone)
      return {Move::kUnpublish, action.volume, target};
  }
  return step(volume.staging == Mount::kNone ? Move::kDetach : Move::kUnstage);
}

Action ParseAction(std::string_view text) {
  for (int move = 0; move <= static_cast<int>(Move::kReboot); ++move) {
    for (std::size_t volume = 0; volume < kVolumes; ++volume) {
      for (Action action : ActionsOf(static_cast<Move>(move), volume)) {
        action.circumstance.lists_twice = text.ends_with("twice)");
        if (Describe(action) == text) return action;
      }
    }
  }
  FailCheck(__FILE__, __LINE__, std::string(text).c_str());
}

}  // namespace

std::string Describe(const Action& action) {
  constexpr auto kWords = std::to_array<std::string_view>({"create v",
                                                           "restore v",
                                                           "clone v",
                                                           "attach v",
                                                           "stage v",
                                                           "publish v",
                                                           "publish read-only v",
                                                           "unpublish v",
                                                           "unstage v",
                                                           "detach v",
                                                           "delete v",
                                                           "snapshot v",
                                                           "delete s",
                                                           "expand v",
                                                           "expand offline v",
                                                           "ask about v",
                                                           "write to v",
                                                           "format v",
                                                           "relocate v",
                                                           "lose v",
                                                           "lose all mounts of v",
                                                           "kill the helpers of v",
                                                           "restart",
                                                           "reboot"});
  std::string text(kWords.at(static_cast<std::size_t>(action.move)));
  if (action.move < Move::kRestart) text += std::to_string(action.volume + 1);
  if (HasTarget(action.move)) text += fmt::format("/t{}", action.target + 1);
  if (IsCopy(action.move))
    text += fmt::format(" from {}{}", action.move == Move::kClone ? 'v' : 's', action.source + 1);
  if (action.is_bigger) text += ", bigger";
  const auto& [kill, is_undone, lists_twice] = action.circumstance;
  if (kill) text += fmt::format(" ({}{})", Describe(kill), is_undone ? ", and undone" : "");
  return lists_twice ? text + " (listed twice)" : text;
}

History ActionsOf(Move move, std::size_t volume, std::size_t volumes) {
  History actions;
  for (std::size_t source = 0; IsCopy(move) && source < volumes; ++source) {
    for (const bool is_bigger : {false, true})
      actions.push_back({move, volume, 0, source, is_bigger});
  }
  for (std::size_t target = 0; !IsCopy(move) && target < (HasTarget(move) ? kTargets : 1); ++target)
    actions.push_back({move, volume, target});
  return actions;
}

bool Lifecycle::IsRepeat(const Action& action) const {
  const VolumeState& volume = volumes_.at(action.volume);
  const Mount target = volume.targets.at(action.target).mount;
  switch (action.move) {
    case Move::kCreate:
      return volume.exists;
    case Move::kAttach:
      return volume.is_attached;
    case Move::kStage:
      return volume.staging == Mount::kLive;
    case Move::kPublish:
    case Move::kPublishReadOnly:
      return target == Mount::kLive;
    case Move::kUnpublish:
      return target == Mount::kNone;
    case Move::kUnstage:
      return volume.staging == Mount::kNone;
    case Move::kDetach:
      return !volume.is_attached;
    case Move::kDelete:
      return !volume.exists;
    case Move::kSnapshot:
      return volume.snapshot.exists;
    case Move::kDeleteSnapshot:
      return !volume.snapshot.exists;
    case Move::kExpand:
    case Move::kExpandOffline:
      return volume.is_large;
    default:
      return false;
  }
}

bool Lifecycle::Allows(const Action& action) const {
  const VolumeState& volume = volumes_.at(action.volume);
  const VolumeState& source = volumes_.at(action.source);
  const TargetState& target = volume.targets.at(action.target);
  switch (action.move) {
    case Move::kRestore:
      return !volume.exists && source.snapshot.exists &&
             !(action.is_bigger && source.snapshot.is_large);
    case Move::kClone:
      return !volume.exists && source.exists && !(action.is_bigger && source.is_large);
    case Move::kAttach:
    case Move::kUnpublish:
      return volume.exists;
    case Move::kStage:
      return volume.is_attached;
    case Move::kPublish:
    case Move::kPublishReadOnly:
      return volume.staging == Mount::kLive &&
             (target.mount == Mount::kNone ||
              target.read_only == (action.move == Move::kPublishReadOnly));
    case Move::kUnstage:
      return volume.exists && HasNoTarget(volume);
    case Move::kDetach:
    case Move::kRelocate:
      return volume.exists && volume.staging == Mount::kNone;
    case Move::kDelete:
      return volume.has_existed && !volume.is_attached;
    case Move::kSnapshot:
      return volume.exists && (!volume.snapshot.exists || volume.snapshot.has_source);
    case Move::kDeleteSnapshot:
      return volume.snapshot.has_existed;
    case Move::kExpand:
    case Move::kExpandOffline:
    case Move::kFormat:
      return target.mount == Mount::kLive && !target.read_only;
    case Move::kAsk:
    case Move::kWrite:
    case Move::kLoseTarget:
      return target.mount == Mount::kLive;
    case Move::kLoseVolume:
    case Move::kKillHelpers:
      return volume.staging == Mount::kLive;
    default:
      return true;
  }
}

void Lifecycle::Apply(const Action& action) {
  VolumeState& volume = volumes_.at(action.volume);
  const VolumeState& source = volumes_.at(action.source);
  TargetState& target = volume.targets.at(action.target);
  switch (action.move) {
    case Move::kRestore:
    case Move::kClone:
      volume.is_large = action.is_bigger ||
                        (action.move == Move::kClone ? source.is_large : source.snapshot.is_large);
      [[fallthrough]];
    case Move::kCreate:
      volume.exists = volume.has_existed = true;
      break;
    case Move::kAttach:
    case Move::kDetach:
      volume.is_attached = action.move == Move::kAttach;
      break;
    case Move::kStage:
      volume.staging = Mount::kLive;
      break;
    case Move::kPublish:
    case Move::kPublishReadOnly:
      target = {Mount::kLive, action.move == Move::kPublishReadOnly};
      break;
    case Move::kUnpublish:
      target = {};
      break;
    case Move::kUnstage:
      volume.staging = Mount::kNone;
      break;
    case Move::kDelete:
      volume.exists = volume.is_written = volume.is_large = volume.snapshot.has_source = false;
      break;
    case Move::kSnapshot:
      if (!volume.snapshot.exists) volume.snapshot = {true, true, true, volume.is_large};
      break;
    case Move::kDeleteSnapshot:
      volume.snapshot.exists = false;
      break;
    case Move::kExpand:
    case Move::kExpandOffline:
      volume.is_large = true;
      break;
    case Move::kWrite:
      volume.is_written = true;
      break;
    case Move::kLoseTarget:
      target.mount = Mount::kLost;
      break;
    case Move::kLoseVolume:
    case Move::kKillHelpers:
      LoseMounts(volume);
      break;
    case Move::kReboot:
      std::ranges::for_each(volumes_, LoseMounts);
      break;
    default:
      break;
  }
}

void Lifecycle::Reach(const Action& action, History& history) {
  while (!Allows(action)) {
    CSI_CHECK(!IsCopy(action.move) && action.move != Move::kDeleteSnapshot);
    Reach(StepBefore(action, volumes_.at(action.volume)), history);
  }
  Apply(history.emplace_back(action));
}

History Script(std::string_view text) {
  Lifecycle lifecycle;
  History history;
  for (const std::string_view words : Split(text, ';'))
    lifecycle.Reach(ParseAction(Trim(words)), history);
  return history;
}

}  // namespace csi_shim::conformance::history
