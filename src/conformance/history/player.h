// Taking a history on the real driver.
#pragma once

#include <set>

#include "conformance/history/lifecycle.h"
#include "conformance/trial.h"

namespace csi_shim::conformance::history {

struct Played {
  Verdict verdict;
  History taken;        // Up to the failure. It lacks what the driver had a right to refuse.
  std::string refusal;  // The first of those.
  std::set<Move> cut;   // In which the moment to kill the driver came.
};

// `label` keeps names and paths apart from those of other plays.
Played Play(Trial& trial, const History& history, const std::string& label);

}  // namespace csi_shim::conformance::history
