#include "conformance/history/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

namespace csi_shim::conformance::history {
namespace {

bool HasTarget(Move move) {
  return move == Move::kPublish || move == Move::kPublishReadOnly || move == Move::kUnpublish ||
         move == Move::kWrite || move == Move::kLoseTarget;
}

void LoseMounts(VolumeState& volume) {
  if (volume.staging == Mount::kLive) volume.staging = Mount::kLost;
  for (TargetState& target : volume.targets) {
    if (target.mount == Mount::kLive) target.mount = Mount::kLost;
  }
}

// A walk must get all the way up and all the way down, which needs every target to be gone.
std::size_t WeightOf(const Model& model, const Action& action, bool is_leaving) {
  if (model.IsRepeat(action) || action.move == Move::kReboot) return 1;
  if (action.move == Move::kWrite || action.move == Move::kRestart) return 6;
  if (action.move >= Move::kLoseTarget) return 3;
  const bool goes_down = action.move >= Move::kUnpublish;
  if (goes_down != is_leaving) return 2;
  return action.move == Move::kPublish || action.move == Move::kPublishReadOnly ? 6 : 18;
}

}  // namespace

std::string Describe(const Action& action) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"create", "attach", "stage", "publish", "publish read-only", "unpublish", "unstage",
       "detach", "delete", "write to", "lose", "lose all mounts of", "restart the driver",
       "reboot"});
  std::string text(kWords.at(static_cast<std::size_t>(action.move)));
  if (action.move < Move::kRestart) text += fmt::format(" v{}", action.volume + 1);
  if (HasTarget(action.move)) text += fmt::format("/t{}", action.target + 1);
  return text;
}

bool Model::IsRepeat(const Action& action) const {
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
    default:
      return false;
  }
}

bool Model::Allows(const Action& action) const {
  if (IsRepeat(action) && std::ranges::count(repertoire_.unrepeated, action.move) > 0) return false;
  const VolumeState& volume = volumes_.at(action.volume);
  const TargetState& target = volume.targets.at(action.target);
  switch (action.move) {
    case Move::kAttach:
      return volume.exists;
    case Move::kStage:
      return volume.is_attached;
    case Move::kPublish:
    case Move::kPublishReadOnly:
      return volume.staging == Mount::kLive &&
             (target.mount == Mount::kNone ||
              target.read_only == (action.move == Move::kPublishReadOnly));
    case Move::kUnpublish:
      return volume.staging != Mount::kNone;
    case Move::kUnstage:
      return volume.is_attached &&
             std::ranges::count(volume.targets, Mount::kNone, &TargetState::mount) == kTargets;
    case Move::kDetach:
      return volume.exists && volume.staging == Mount::kNone;
    case Move::kDelete:
      return volume.has_existed && !volume.is_attached;
    case Move::kWrite:
    case Move::kLoseTarget:
      return target.mount == Mount::kLive;
    case Move::kLoseVolume:
      return volume.staging == Mount::kLive;
    default:
      return true;
  }
}

void Model::Apply(const Action& action) {
  VolumeState& volume = volumes_.at(action.volume);
  TargetState& target = volume.targets.at(action.target);
  switch (action.move) {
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
      volume = {.has_existed = true};
      break;
    case Move::kWrite:
      if (!target.read_only) volume.last_write = ++writes_;
      break;
    case Move::kLoseTarget:
      target.mount = Mount::kLost;
      break;
    case Move::kLoseVolume:
      LoseMounts(volume);
      break;
    case Move::kReboot:
      std::ranges::for_each(volumes_, LoseMounts);
      break;
    case Move::kRestart:
      break;
  }
}

History RandomHistory(const Repertoire& repertoire, std::uint64_t seed, std::size_t length) {
  // The standard fixes this engine's numbers, but no distribution's.
  std::mt19937_64 random(seed);
  Model model(repertoire);
  std::vector<bool> is_leaving(repertoire.volumes);
  History history;
  while (history.size() < length) {
    const std::size_t volume = random() % repertoire.volumes;
    const VolumeState& state = model.volumes()[volume];
    if (is_leaving[volume] ? !state.exists || random() % 6 == 0
                           : state.last_write && random() % 4 == 0) {
      is_leaving[volume].flip();
    }
    History choices;
    for (const Move move : repertoire.moves) {
      for (std::size_t target = 0; target < (HasTarget(move) ? kTargets : 1); ++target) {
        const Action action = {move, volume, target};
        if (model.Allows(action))
          choices.insert(choices.end(), WeightOf(model, action, is_leaving[volume]), action);
      }
    }
    model.Apply(history.emplace_back(choices.at(random() % choices.size())));
  }
  // What a driver has got wrong in its books often shows only on the way down.
  for (const Move move : {Move::kUnpublish, Move::kUnstage, Move::kDetach}) {
    for (std::size_t place = 0; place < repertoire.volumes * kTargets; ++place) {
      const Action action = {move, place / kTargets, HasTarget(move) ? place % kTargets : 0};
      if (model.Allows(action) && !model.IsRepeat(action))
        model.Apply(history.emplace_back(action));
    }
  }
  return history;
}

}  // namespace csi_shim::conformance::history
