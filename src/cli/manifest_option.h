// --manifest, which stands for the options that its objects amount to.
#pragma once

#include "cli/command.h"

namespace csi_shim::cli {

// Adds those that were not typed, and warns of each field that has no effect.
Result<void> ApplyManifest(const Command& command, Arguments& arguments);

}  // namespace csi_shim::cli
