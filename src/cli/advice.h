#pragma once

#include "cli/command.h"

namespace csi_shim::cli {

// The same error, with its remedy worded into its hint as a command or an option. A command has
// those of `arguments` that it needs to reach the same root and driver, so it works as printed.
Error WithAdvice(const Error& error, const Arguments& arguments);

}  // namespace csi_shim::cli
