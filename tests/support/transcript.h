// Commands and their output, as the manual prints them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace csi_shim::test {

struct ShownCommand {
  std::string command;
  std::string output;
  int exit_code = 0;  // Unless the command ends in "# exits N".
};

// The lines of a Markdown page's code blocks in `language`.
std::string CodeIn(std::string_view page, std::string_view language);

// A command follows "$ ". Lines that start with "# " are comments, and are dropped.
std::vector<ShownCommand> ExchangesIn(std::string_view transcript);

// Whether `printed` is `shown`, in which "..." stands for any part of a line.
bool IsAsShown(std::string_view printed, std::string_view shown);

}  // namespace csi_shim::test
