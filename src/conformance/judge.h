#pragma once

#include "conformance/check.h"

namespace csi_shim::conformance {

// What a check's verdict means for the run. Notes a failure in the session.
Outcome Judge(const Check& check, Trial& trial, const Verdict& verdict);

}  // namespace csi_shim::conformance
