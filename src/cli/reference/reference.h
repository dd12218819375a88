// The command table in the languages of other programs, so that no copy of it is kept by hand.
#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace csi_shim::cli {

std::string ManPage(const std::vector<Command>& commands);
std::string BashCompletion(const std::vector<Command>& commands);
std::string ZshCompletion(const std::vector<Command>& commands);

}  // namespace csi_shim::cli
