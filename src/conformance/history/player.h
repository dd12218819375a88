#pragma once

#include "conformance/history/model.h"
#include "conformance/trial.h"

namespace csi_shim::conformance::history {

struct Played {
  Verdict verdict;
  History taken;  // Up to the failure. It lacks what the driver had a right to refuse.
};

// Takes each action on the real driver, and after each compares every path of every volume with the
// model. `label` keeps names and paths apart from those of other plays.
Played Play(Trial& trial, const Repertoire& repertoire, const History& history,
            const std::string& label);

}  // namespace csi_shim::conformance::history
