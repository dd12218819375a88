#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/command.h"

namespace csi_shim::cli {

struct CommandLine {
  const Command* command = nullptr;  // Null when the user asked only for `text`.
  Arguments arguments;
  std::string text;  // The help or the version.
};

Result<CommandLine> ParseCommandLine(const std::vector<Command>& commands,
                                     std::span<const char* const> words);

}  // namespace csi_shim::cli
