// Playing histories until one fails, and finding the shortest that does.
#pragma once

#include "conformance/history/player.h"

namespace csi_shim::conformance::history {

// Leaves out what the driver lacks, and what a simpler check has failed on, which would only be
// found again. `mishaps` are the moves that no caller makes on purpose.
Repertoire RepertoireFor(Trial& trial, const std::vector<Move>& mishaps = {});

// Each play has a trial and volumes of its own. The check's trial gets the calls of the last one
// that failed.
class Search {
 public:
  explicit Search(Trial& trial) : trial_(trial) {}

  // A failure is shrunk, and says what is left of the history.
  Played Try(const History& history);

 private:
  Played PlayApart(const History& history);
  bool IsTheFailure(const Verdict& verdict) const;

  Trial& trial_;
  Verdict failure_;
  int plays_ = 0;
};

}  // namespace csi_shim::conformance::history
