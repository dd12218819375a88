// Random legal sequences of calls, and the shortest that fails.
#include <algorithm>

#include "base/text.h"
#include "conformance/check.h"
#include "conformance/clean_up.h"
#include "conformance/history/player.h"
#include "conformance/history/shrink.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

using history::History;
using history::Move;
using history::Repertoire;

constexpr std::size_t kActionsInAWalk = 120;

// Leaves out what a simpler check has failed on, which would only be found again.
Repertoire RepertoireFor(Trial& trial, const std::vector<Move>& mishaps) {
  Repertoire repertoire = {.volumes = Takes(trial, Rpc::kCreate) ? 3U : 1U};
  if (const std::int64_t limit = trial.abilities().this_node.max_volumes; limit > 0) {
    repertoire.volumes = std::min<std::size_t>(repertoire.volumes, limit);
  }
  const std::vector<std::pair<Move, Rpc>> calls = {{Move::kCreate, Rpc::kCreate},
                                                   {Move::kAttach, Rpc::kAttach},
                                                   {Move::kStage, Rpc::kStage},
                                                   {Move::kPublish, Rpc::kPublish},
                                                   {Move::kPublishReadOnly, Rpc::kPublish},
                                                   {Move::kUnpublish, Rpc::kUnpublish},
                                                   {Move::kUnstage, Rpc::kUnstage},
                                                   {Move::kDetach, Rpc::kDetach},
                                                   {Move::kDelete, Rpc::kDelete}};
  for (const auto& [move, rpc] : calls) {
    if (move == Move::kDelete && (!Takes(trial, rpc) || trial.AvoidsFaultOf("delete.removes")))
      continue;
    if (move == Move::kPublishReadOnly &&
        (trial.AvoidsFaultOf("publish.read-only") || trial.AvoidsFaultOf("data.read-only-apart") ||
         (!needs::kFilesystem.is_met(trial) && trial.AvoidsFaultOf("block.read-only")))) {
      continue;
    }
    repertoire.moves.push_back(move);
    if (trial.AvoidsFaultOf(fmt::format("repeat.{}", InfoOf(rpc).step)) ||
        trial.AvoidsFaultOf(fmt::format("nothing-to-undo.{}", InfoOf(rpc).step))) {
      repertoire.unrepeated.push_back(move);
    }
  }
  repertoire.moves.push_back(Move::kWrite);
  for (const Move move : mishaps) {
    if (move == Move::kReboot &&
        (trial.AvoidsFaultOf("restart.reboot") || trial.AvoidsFaultOf("restart.reboot-teardown")))
      continue;
    repertoire.moves.push_back(move);
  }
  return repertoire;
}

// Each play has a trial and volumes of its own. The check's trial gets the calls of the last one
// that failed.
class Walk {
 public:
  Walk(Trial& trial, const std::vector<Move>& mishaps)
      : trial_(trial), repertoire_(RepertoireFor(trial, mishaps)) {}

  Verdict Run(std::uint64_t seed) {
    const auto failing = Fails(history::RandomHistory(repertoire_, seed, kActionsInAWalk));
    if (!failing) return {};
    if (!trial_.mishap() || failure_.kind() != Verdict::Kind::kFail ||
        trial_.session().IsKnown(failure_))
      return failure_;
    const TimePoint deadline = DeadlineOf({.timeout = trial_.session().patience.limit()});
    bool is_shortest = true;
    const History shortest = history::Shrink(repertoire_, *failing, [&](const History& shorter) {
      is_shortest = trial_.mishap() && std::chrono::steady_clock::now() < deadline;
      return is_shortest ? Fails(shorter) : std::nullopt;
    });
    if (trial_.options().keeps && trial_.mishap()) {
      Trial kept(trial_.session(), trial_.check());
      if (!history::Play(kept, repertoire_, shortest, "kept").verdict) trial_.Adopt(kept);
      trial_.footprint() = kept.footprint();
    }
    std::vector<std::string> words;
    words.reserve(shortest.size());
    for (const history::Action& action : shortest) words.push_back(Describe(action));
    return failure_.When(fmt::format("after {} actions{} ({}),", shortest.size(),
                                     is_shortest ? "" : ", with no time to shrink them further",
                                     Join(words, "; ")));
  }

 private:
  // After the first failure, only one of the same kind counts.
  std::optional<History> Fails(const History& actions) {
    Trial play(trial_.session(), trial_.check());
    auto [verdict, taken] = history::Play(play, repertoire_, actions, std::to_string(++plays_));
    const bool is_same = !verdict && (failure_ || (verdict.expected() == failure_.expected() &&
                                                   verdict.code() == failure_.code()));
    if (is_same) failure_ = verdict;
    if (is_same || !play.mishap()) trial_.Adopt(play);
    // After a mishap the runner revives the driver, and then cleans up.
    if (!play.mishap() || !trial_.session().driver_lost.empty()) {
      trial_.footprint() = play.footprint();
    } else {
      CleanUp(play);
    }
    return is_same ? std::optional(std::move(taken)) : std::nullopt;
  }

  Trial& trial_;
  Repertoire repertoire_;
  Verdict failure_;
  int plays_ = 0;
};

Check HistoryCheck(std::string id, Level level, std::string rule, const std::vector<Move>& mishaps,
                   std::vector<std::string> same_fault_as) {
  std::vector<Need> all = {needs::kVolume, needs::kWrites, needs::kRisk};
  if (std::ranges::count(mishaps, Move::kRestart) > 0) all.push_back(needs::kDriverCommand);
  if (!mishaps.empty()) all.push_back(needs::kMounts);
  same_fault_as.insert(same_fault_as.end(), {"history.calls", "data.survives-unpublish",
                                             "data.survives-unstage", "data.survives-detach",
                                             "data.volumes-distinct", "data.targets-independent"});
  const auto run = [mishaps](Trial& trial) {
    return Walk(trial, mishaps).Run(trial.options().seed);
  };
  return {std::move(id),  level, "Volume Lifecycle",      std::move(rule),
          std::move(all), run,   std::move(same_fault_as)};
}

}  // namespace

Checks HistoryChecks() {
  return {
      HistoryCheck("history.calls", Level::kMust,
                   "In any legal order of calls on several volumes and targets, with repeats and "
                   "read-only users, each target shows its volume's last write.",
                   {}, {}),
      HistoryCheck("history.lost-mounts", Level::kShould,
                   "So it does if mounts are lost now and then, and asked for again.",
                   {Move::kLoseTarget, Move::kLoseVolume},
                   {"restart.reboot", "restart.reboot-teardown"}),
      HistoryCheck("history.restarts", Level::kMust,
                   "So it does if the driver is killed, and the node reboots, now and then.",
                   {Move::kRestart, Move::kReboot},
                   {"restart.between-steps", "restart.repeat", "history.lost-mounts"}),
  };
}

}  // namespace csi_shim::conformance
