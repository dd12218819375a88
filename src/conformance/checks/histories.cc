// Random legal sequences of calls.

#include "conformance/check.h"
#include "conformance/history/search.h"
#include "conformance/history/walk.h"

namespace csi_shim::conformance {
namespace {

using history::Move;

struct Walk {
  std::size_t length;
  std::vector<Move> mishaps;
  bool kills_in_calls = false;
};

Verdict TakeWalk(Trial& trial, const Walk& walk) {
  // What shows only with another kind of volume seldom needs a long history.
  const bool is_first = trial.session().is_first_kind;
  const std::uint64_t seed = trial.options().seed + (is_first ? 0 : trial.kind().Name().size());
  return history::Search(trial)
      .Try(RandomHistory(history::RepertoireFor(trial, walk.mishaps), seed,
                         is_first ? walk.length : walk.length / 3, walk.kills_in_calls))
      .verdict;
}

}  // namespace

Checks HistoryChecks() {
  return {
      {.id = "history.calls",
       .section = "Volume Lifecycle",
       .rule = "In any legal order of all calls, with repeats at any time, each target shows its "
               "volume's last write and its size.",
       .needs = {needs::kVolume, needs::kWrites, needs::kRisk},
       .run = [](Trial& trial) { return TakeWalk(trial, {150}); },
       .is_for_each_kind = true},
      {.id = "history.lost-mounts",
       .level = Level::kShould,
       .section = "Volume Lifecycle",
       .rule = "So it does if mounts are lost now and then, and asked for again.",
       .needs = {needs::kVolume, needs::kWrites, needs::kRisk, needs::kMounts},
       .run =
           [](Trial& trial) {
             return TakeWalk(trial, {90, {Move::kLoseTarget, Move::kLoseVolume}});
           },
       .same_fault_as = {"restart.reboot", "restart.reboot-teardown", "history.calls"},
       .is_for_each_kind = true},
      {.id = "history.restarts",
       .section = "Volume Lifecycle",
       .rule = "So it does if the driver and its helpers are killed, and the node reboots, now and "
               "then.",
       .needs = {needs::kVolume, needs::kWrites, needs::kRisk, needs::kDriverCommand,
                 needs::kMounts},
       .run =
           [](Trial& trial) {
             return TakeWalk(trial, {90, {Move::kKillHelpers, Move::kRestart, Move::kReboot}});
           },
       .same_fault_as = {"restart.between-steps", "restart.repeat", "history.lost-mounts",
                         "history.calls"},
       .is_for_each_kind = true},
  };
}

Check RandomCrashCheck() {
  return {
      .id = "crash.random",
      .section = "Timeouts",
      .rule =
          "In a random history, killed at random moments of its calls, the driver takes each "
          "repeat and each reverse.",
      .needs = {needs::kVolume, needs::kWrites, needs::kRisk, needs::kDriverCommand},
      .run = [](Trial& trial) { return TakeWalk(trial, {.length = 45, .kills_in_calls = true}); },
      .same_fault_as = {"crash.repeat", "crash.reverse", "history.restarts",
                        "restart.between-steps"},
      .is_for_each_kind = true};
}

}  // namespace csi_shim::conformance
