#pragma once

#include "simulated/sim_machine.h"

namespace csi_shim::test {

// Rewrites the root as 651556e would have left it, so that the next process is an upgrade. What is
// damaged stays so. No process may be running.
void RewriteAsFormat1(SimMachine& machine);

}  // namespace csi_shim::test
