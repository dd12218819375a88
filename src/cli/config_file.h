#pragma once

#include "cli/command.h"

namespace csi_shim::cli {

inline constexpr Option kConfig = {"--config", "FILE",
                                   "YAML or JSON with the options' names as keys"};

// Fills in, from the file that --config names, the options that were not typed.
Result<void> ApplyConfigFile(const Command& command, Arguments& arguments);

}  // namespace csi_shim::cli
