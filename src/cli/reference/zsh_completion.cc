#include "base/text.h"
#include "cli/options.h"
#include "cli/reference/reference.h"

namespace csi_shim::cli {
namespace {

// Brackets and colons delimit the parts of a specification.
std::string ZshEscaped(std::string_view text) {
  return ReplaceAll(ReplaceAll(ReplaceAll(text, "[", "\\["), "]", "\\]"), ":", "\\:");
}

// One argument of zsh's _arguments.
std::string ZshSpecification(const Option& option) {
  std::string action = option.TakesPath() ? "_files" : " ";
  if (!option.suggestions.empty()) action = fmt::format("({})", option.suggestions);
  if (option.IsOperand()) return fmt::format(":{}:{}", ZshEscaped(option.help), action);
  const std::string help = ZshEscaped(option.help);
  if (option.IsFlag()) return fmt::format("{}[{}]", option.LongName(), help);
  return fmt::format("{}{}=[{}]:{}:{}", option.count == kRepeated ? "*" : "", option.name, help,
                     ZshEscaped(option.value), action);
}

std::string ZshSpecifications(const Options& options) {
  std::string words;
  for (const Option& option : options) words += "\n    " + ShellQuoted(ZshSpecification(option));
  return words;
}

}  // namespace

std::string ZshCompletion(const std::vector<Command>& commands) {
  std::string described;
  std::string cases;
  for (const Command& command : commands) {
    described += "\n    " + ShellQuoted(fmt::format("{}:{}", command.name, command.summary));
    cases += fmt::format("  {}) own=({}) ;;\n", command.name, ZshSpecifications(command.options));
  }
  return fmt::format(R"(#compdef csi-shim
# Made by: csi-shim generate zsh-completion

local context state state_descr line
local -A opt_args
local -a own shared=({}) described=({})

_arguments -s $shared {} ': :->command' '*:: :->rest' && return
if [[ $state == command ]]; then
  _describe command described
  return
fi
case $words[1] in
{}esac
_arguments -s -S $shared $own
)",
                     ZshSpecifications(GlobalOptions() + Options{kHelp}), described,
                     ShellQuoted(ZshSpecification(kVersion)), cases);
}

}  // namespace csi_shim::cli
