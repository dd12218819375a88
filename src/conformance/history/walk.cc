#include "conformance/history/walk.h"

#include <algorithm>
#include <random>

namespace csi_shim::conformance::history {
namespace {

// A walk must get all the way up and all the way down, which needs every target to be gone.
std::size_t WeightOf(const Lifecycle& lifecycle, const Action& action, bool is_leaving) {
  const Move move = action.move;
  if (lifecycle.IsRepeat(action)) return move == Move::kCreate || move == Move::kSnapshot ? 2 : 1;
  if (move == Move::kReboot || move == Move::kAsk || move == Move::kDeleteSnapshot ||
      move == Move::kExpandOffline)
    return 1;
  if (move == Move::kWrite || move == Move::kRestart) return 8;
  if (move == Move::kSnapshot) return lifecycle.volume(action.volume).is_written ? 12 : 1;
  if (move > Move::kDelete) return 3;
  const bool goes_down = move >= Move::kUnpublish;
  if (goes_down != is_leaving) return 2;
  // The first target is used most, so that it is used again in other ways.
  return move == Move::kPublish || move == Move::kPublishReadOnly ? 16 >> (2 * action.target) : 32;
}

History ChoicesFor(const Repertoire& repertoire, const Lifecycle& lifecycle, std::size_t volume,
                   bool is_leaving) {
  History choices;
  for (const Move move : repertoire.moves) {
    for (const Action& action : ActionsOf(move, volume, repertoire.volumes)) {
      if (!lifecycle.Allows(action) || (action.is_bigger && !repertoire.has_bigger_copies) ||
          (lifecycle.IsRepeat(action) && std::ranges::count(repertoire.unrepeated, move) > 0))
        continue;
      choices.insert(choices.end(), WeightOf(lifecycle, action, is_leaving), action);
    }
  }
  return choices;
}

// Delays run from 0.1 ms to 50 ms, evenly by their logarithm, since calls differ that much.
Circumstance RandomKill(std::mt19937_64& random, Move move) {
  Circumstance circumstance = {.is_undone = move >= Move::kAttach &&
                                            move <= Move::kPublishReadOnly && random() % 2 == 0};
  if (random() % 2 == 0) {
    circumstance.kill.change = static_cast<int>(1 + random() % 4);
  } else {
    const std::uint64_t least = std::uint64_t{100} << (random() % 9);
    circumstance.kill.delay = std::chrono::microseconds(least + random() % least);
  }
  return circumstance;
}

}  // namespace

History RandomHistory(const Repertoire& repertoire, std::uint64_t seed, std::size_t length,
                      bool kills) {
  // The standard fixes this engine's numbers, but no distribution's.
  std::mt19937_64 random(seed);
  Lifecycle lifecycle;
  std::vector<bool> is_leaving(repertoire.volumes);
  History history;
  while (history.size() < length) {
    const std::size_t volume = random() % repertoire.volumes;
    const VolumeState& state = lifecycle.volume(volume);
    if (is_leaving[volume] ? !state.exists || random() % 6 == 0
                           : state.is_written && random() % 5 == 0)
      is_leaving[volume].flip();
    const History choices = ChoicesFor(repertoire, lifecycle, volume, is_leaving[volume]);
    Action& action = history.emplace_back(choices.at(random() % choices.size()));
    if (kills && action.move < Move::kAsk && !lifecycle.IsRepeat(action) && random() % 2 == 0)
      action.circumstance = RandomKill(random, action.move);
    lifecycle.Apply(action);
  }
  // What a driver has got wrong in its books often shows only on the way down.
  for (std::size_t volume = 0; volume < repertoire.volumes; ++volume) {
    if (lifecycle.volume(volume).is_attached) lifecycle.Reach({Move::kDetach, volume}, history);
  }
  return history;
}

}  // namespace csi_shim::conformance::history
