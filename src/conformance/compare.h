// Holding the kernel and the data against the model.
#pragma once

#include "conformance/trial.h"

namespace csi_shim::conformance {

// Every path must have the mounts that the calls left there, and every target must show its own
// volume's last write and size.
Verdict CompareWithModel(Trial& trial);

// The data and the size alone, at one target, whatever its calls have answered.
Verdict ExpectContent(Trial& trial, const Subject& subject);

}  // namespace csi_shim::conformance
