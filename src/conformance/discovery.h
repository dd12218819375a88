// Learning what the driver can do.
#pragma once

#include "conformance/trial.h"

namespace csi_shim::conformance {

// Probes until the driver no longer says that it is starting. Only the first call for each life of
// the driver waits.
Verdict WaitUntilReady(Trial& trial);

// Fills in the session's abilities, unless that was done.
Verdict Discover(Trial& trial);

}  // namespace csi_shim::conformance
