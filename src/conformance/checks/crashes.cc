// The driver dies in the middle of a call.

#include "conformance/check.h"
#include "conformance/history/search.h"

namespace csi_shim::conformance {
namespace {

using history::Move;

// One life with each of `moves` in it, and then a look at all that it has made.
history::History LifeWith(const std::set<Move>& moves) {
  const auto has = [&](Move move) { return moves.contains(move); };
  const bool snapshots = has(Move::kSnapshot) || has(Move::kRestore) || has(Move::kDeleteSnapshot);
  std::string script = "write to v1/t1";
  if (has(Move::kExpand)) script += "; expand v1/t1";
  if (snapshots) script += "; snapshot v1; write to v1/t1";
  script += "; detach v1";
  if (snapshots) script += "; snapshot v1; restore v2 from s1; publish v2/t1; delete v2; delete s1";
  if (has(Move::kClone)) script += "; clone v3 from v1; publish v3/t1; delete v3";
  if (has(Move::kUnpublish) || has(Move::kUnstage) || has(Move::kDetach) || has(Move::kClone))
    script += "; publish v1/t1";
  return history::Script(has(Move::kDelete) ? script + "; delete v1" : script);
}

// Each life kills the driver one change later in every call, until no call has that many.
Verdict KillAtEachChange(Trial& trial, bool undoes) {
  std::set<Move> moves;
  for (const Move move : history::RepertoireFor(trial).moves) {
    if (undoes ? move >= Move::kAttach && move <= Move::kPublish
               : move <= Move::kExpand && move != Move::kPublishReadOnly)
      moves.insert(move);
  }
  history::Search search(trial);
  // What the driver sets up once, such as a directory for all snapshots, must not pass for a leak.
  if (!trial.session().passed.contains("history.calls"))
    CSI_TRY(search.Try(LifeWith(moves)).verdict);
  constexpr int kMostChanges = 32;
  for (int change = 1;
       !moves.empty() && change <= (trial.session().is_first_kind ? kMostChanges : 1); ++change) {
    history::History life = LifeWith(moves);
    for (history::Action& action : life) {
      if (moves.erase(action.move) > 0)
        action.circumstance = {.kill = {change}, .is_undone = undoes};
    }
    history::Played played = search.Try(life);
    CSI_TRY(played.verdict);
    moves = std::move(played.cut);
  }
  return {};
}

}  // namespace

Checks CrashChecks() {
  const std::vector<Need> all = {needs::kVolume, needs::kWrites, needs::kRisk,
                                 needs::kDriverCommand};
  return {
      {.id = "crash.reverse",
       .section = "Timeouts",
       .rule = "Killed after any change that an attach, a stage or a publish makes, the driver "
               "undoes it when asked.",
       .needs = all,
       .run = [](Trial& trial) { return KillAtEachChange(trial, /*undoes=*/true); },
       .same_fault_as = {"restart.between-steps", "history.restarts"},
       .is_for_each_kind = true},
      {.id = "crash.repeat",
       .section = "Timeouts",
       .rule = "Killed after any change that any call makes, the driver finishes it when the call "
               "is repeated.",
       .needs = all,
       .run = [](Trial& trial) { return KillAtEachChange(trial, /*undoes=*/false); },
       .same_fault_as = {"restart.between-steps", "history.restarts", "crash.reverse"},
       .is_for_each_kind = true},
      RandomCrashCheck(),
  };
}

}  // namespace csi_shim::conformance
