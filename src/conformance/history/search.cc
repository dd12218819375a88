#include "conformance/history/search.h"

#include <algorithm>

#include "base/text.h"
#include "conformance/clean_up.h"
#include "conformance/history/shrink.h"
#include "conformance/steps.h"

namespace csi_shim::conformance::history {
namespace {

struct Entry {
  Move move;
  bool is_offered;
  std::string_view step;  // As the checks of its repeats call it.
  std::vector<std::string> simpler_checks;
};

std::vector<Entry> EntriesFor(const Trial& trial) {
  const bool creates = Takes(trial, Rpc::kCreate);
  const bool snapshots = creates && Takes(trial, Rpc::kSnapshot);
  const bool expands = Takes(trial, Rpc::kExpandStorage) || Takes(trial, Rpc::kExpandOnNode);
  const std::string read_only = trial.kind().block ? "block.read-only" : "publish.read-only";
  return {
      {Move::kCreate, true, "create"},
      {Move::kRestore,
       snapshots,
       "",
       {"snapshot.restores", "snapshot.independent", "snapshot.outlives-source", "snapshot.beside",
        "repeat.restore"}},
      {Move::kClone,
       creates && trial.abilities().Has("CLONE_VOLUME"),
       "",
       {"clone.copies", "clone.independent", "clone.outlives-source", "clone.beside", "clone.live",
        "repeat.clone"}},
      {Move::kAttach, true, "attach"},
      {Move::kStage, true, "stage"},
      {Move::kPublish, true, "publish"},
      {Move::kPublishReadOnly, true, "publish", {read_only, "data.read-only-apart"}},
      {Move::kUnpublish, true, "unpublish"},
      {Move::kUnstage, true, "unstage"},
      {Move::kDetach, true, "detach"},
      {Move::kDelete, creates, "delete", {"delete.removes"}},
      {Move::kSnapshot, snapshots, "snapshot", {"snapshot.succeeds", "snapshot.live"}},
      {Move::kDeleteSnapshot, snapshots, "delete-snapshot", {"snapshot.deletes"}},
      {Move::kExpand, expands, "expand", {"expand.grows"}},
      {Move::kExpandOffline,
       Takes(trial, Rpc::kExpandStorage),
       "expand",
       {"expand.grows", "expand.offline"}},
      {Move::kAsk, true},
      {Move::kWrite, true},
  };
}

bool HasMishap(const History& history) {
  return std::ranges::any_of(history, [](const Action& action) {
    return action.move >= Move::kLoseTarget || action.circumstance;
  });
}

}  // namespace

Repertoire RepertoireFor(Trial& trial, const std::vector<Move>& mishaps) {
  const auto avoids = [&](const std::string& check) { return trial.AvoidsFaultOf(check); };
  Repertoire repertoire = {
      .volumes = Takes(trial, Rpc::kCreate) ? kVolumes : 1,
      .has_bigger_copies = !avoids("snapshot.bigger") && !avoids("clone.bigger")};
  if (const std::int64_t limit = trial.abilities().this_node.max_volumes; limit > 0)
    repertoire.volumes = std::min<std::size_t>(repertoire.volumes, limit);
  for (const auto& [move, is_offered, step, simpler_checks] : EntriesFor(trial)) {
    if (!is_offered || std::ranges::any_of(simpler_checks, avoids)) continue;
    repertoire.moves.push_back(move);
    if (avoids(fmt::format("repeat.{}", step)) || avoids(fmt::format("nothing-to-undo.{}", step)))
      repertoire.unrepeated.push_back(move);
  }
  for (const Move move : mishaps) {
    if (move == Move::kReboot && (avoids("restart.reboot") || avoids("restart.reboot-teardown")))
      continue;
    if (move == Move::kKillHelpers && (avoids("helper.teardown") || avoids("helper.repeat")))
      continue;
    repertoire.moves.push_back(move);
  }
  return repertoire;
}

// After the first failure, only one of the same kind counts.
bool Search::IsTheFailure(const Verdict& verdict) const {
  return !verdict && (failure_ || (verdict.expected() == failure_.expected() &&
                                   verdict.code() == failure_.code()));
}

Played Search::PlayApart(const History& history) {
  Trial play(trial_.session(), trial_.check());
  Played played = Play(play, history, fmt::format("{}-", ++plays_));
  if (IsTheFailure(played.verdict)) failure_ = played.verdict;
  if (IsTheFailure(played.verdict) || !play.mishap()) trial_.Adopt(play);
  trial_.companions().merge(play.companions());
  // After a mishap the runner revives the driver, and then cleans up.
  if (!play.mishap() || !trial_.session().driver_lost.empty()) {
    trial_.footprint() = play.footprint();
  } else {
    CleanUp(play);
  }
  return played;
}

Played Search::Try(const History& history) {
  Played played = PlayApart(history);
  Session& session = trial_.session();
  if (!trial_.mishap() || failure_.kind() != Verdict::Kind::kFail || session.IsKnown(failure_))
    return played;

  const TimePoint deadline = DeadlineOf({.timeout = session.patience.limit()});
  bool is_shortest = true;
  const History shortest =
      Shrink(played.taken, [&](const History& shorter) -> std::optional<History> {
        is_shortest = trial_.mishap() && session.driver_lost.empty() &&
                      std::chrono::steady_clock::now() < deadline;
        const Played again = is_shortest ? PlayApart(shorter) : Played();
        return IsTheFailure(again.verdict) ? std::optional(again.taken) : std::nullopt;
      });
  if (trial_.options().keeps && trial_.mishap() && session.driver_lost.empty()) {
    Trial kept(session, trial_.check());
    if (!Play(kept, shortest, "kept-").verdict) trial_.Adopt(kept);
    trial_.footprint() = kept.footprint();
  }
  std::vector<std::string> words;
  words.reserve(shortest.size());
  for (const Action& action : shortest) words.push_back(Describe(action));
  played.verdict = failure_.When(
      fmt::format("after {} actions{} ({}),", shortest.size(),
                  is_shortest ? "" : ", which could not be shrunk further", Join(words, "; ")));
  if (!HasMishap(shortest)) played.verdict = played.verdict.BelongsTo("history.calls");
  return played;
}

}  // namespace csi_shim::conformance::history
