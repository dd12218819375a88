#include "base/text.h"
#include "cli/options.h"
#include "cli/reference/reference.h"

namespace csi_shim::cli {
namespace {

// Follows _csi_shim_offer, which knows the commands. Bash splits --root=DIR into three words.
constexpr std::string_view kBashDriver = R"(
_csi_shim() {
  local current=${COMP_WORDS[COMP_CWORD]} command='' option='' operands=0 word offer
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ -n $option ]]; then
      [[ $word == = ]] || option=''
    elif [[ $word == -?* ]]; then
      _csi_shim_offer "$command:$word" && option=$word
    elif [[ -z $command ]]; then
      command=$word
    else
      operands=$((operands + 1))
    fi
  done
  [[ $current != = ]] || current=''

  if [[ -n $option ]]; then
    _csi_shim_offer "$command:$option"
  elif [[ $current == -* ]]; then
    _csi_shim_offer "$command:options"
  else
    _csi_shim_offer "$command:$operands"
  fi
  if [[ $offer == / ]]; then
    compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -f -- "$current")
  else
    mapfile -t COMPREPLY < <(compgen -W "$offer" -- "$current")
  fi
}
complete -F _csi_shim csi-shim
)";

std::string BashCase(std::string_view command, std::string_view place, std::string_view offer) {
  return fmt::format("    {}:{}) offer={} ;;\n", command, place, ShellQuoted(offer));
}

std::string BashCasesOfValues(std::string_view command, const Options& options) {
  std::string cases;
  int operands = 0;
  for (const Option& option : options) {
    if (option.IsFlag()) continue;
    const std::string place =
        option.IsOperand() ? std::to_string(operands++) : std::string(option.name);
    cases += BashCase(command, place, option.TakesPath() ? "/" : option.suggestions);
  }
  return cases;
}

std::string BashCaseOfNames(std::string_view command, const Options& own) {
  std::vector<std::string> names;
  for (const Option& option : own + GlobalOptions() + Options{kHelp}) {
    if (!option.IsOperand()) names.emplace_back(option.LongName());
  }
  return BashCase(command, "options", Join(names, " "));
}

}  // namespace

std::string BashCompletion(const std::vector<Command>& commands) {
  std::vector<std::string> names;
  std::string cases = BashCasesOfValues("*", GlobalOptions()) + BashCaseOfNames("", {kVersion});
  for (const Command& command : commands) {
    names.emplace_back(command.name);
    cases += BashCaseOfNames(command.name, command.options) +
             BashCasesOfValues(command.name, command.options);
  }
  return fmt::format(R"(# Made by: csi-shim generate bash-completion

# Sets offer to the words for COMMAND:PLACE, or to / for paths. A place is "options", an option
# that takes a value, or an operand's index.
_csi_shim_offer() {{
  offer=''
  case $1 in
{}{}    *) return 1 ;;
  esac
}}
{})",
                     BashCase("", "0", Join(names, " ")), cases, kBashDriver);
}

}  // namespace csi_shim::cli
