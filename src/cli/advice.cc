#include "cli/advice.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "model/identity.h"
#include "model/options.h"

namespace csi_shim::cli {
namespace {

// "--fs-type" for "fsType".
std::string FlagOf(std::string_view key) {
  for (const VolumeOption& option : kVolumeOptions) {
    if (option.key == key) return std::string(option.flag);
  }
  for (const TargetOption& option : kTargetOptions) {
    if (option.key == key) return std::string(option.flag);
  }
  std::string flag = "--";
  for (const unsigned char letter : key) {
    if (std::isupper(letter) != 0) flag += '-';
    flag += static_cast<char>(std::tolower(letter));
  }
  return flag;
}

// Context values and mount flags can be credentials, so those are never repeated.
std::string CarriedOptions(const Remedy& remedy, const Arguments& arguments) {
  Options carried = {kEnter, kRoot, kFlexDir, kPodLogs};
  const std::vector<Command> commands = AllCommands();
  const auto command = std::ranges::find(commands, remedy.operation, &Command::name);
  // What leads to this volume's driver would mislead a command for another volume.
  if (remedy.volume && command != commands.end()) {
    carried = carried + Options{kEndpoint, kIgnoreKubelet};
    for (const Option& option : ControllerOptions()) {
      if (std::ranges::count(command->options, option.name, &Option::name) > 0) {
        carried.push_back(option);
      }
    }
  }
  std::string words;
  for (const Option& option : carried) {
    if (!arguments.Has(option)) continue;
    words += fmt::format(" {}", option.name);
    if (!option.IsFlag()) words += " " + ShellQuoted(arguments.Get(option));
  }
  return words;
}

}  // namespace

Error WithAdvice(const Error& error, const Arguments& arguments) {
  if (!error.remedy) return error;
  const Remedy& remedy = *error.remedy;
  if (remedy.operation.empty()) {
    // The daemon's errors come with the hint at the end of their message.
    Error worded = error.WithHint(error.hint);
    (error.hint.empty() ? worded.message : worded.hint) += " (" + FlagOf(remedy.option) + ")";
    return worded;
  }
  std::string command = "csi-shim " + remedy.operation;
  if (!remedy.option.empty()) command += " " + FlagOf(remedy.option);
  command += CarriedOptions(remedy, arguments);
  if (!remedy.subject.empty()) {
    command += " " + ShellQuoted(remedy.subject);
  } else if (remedy.volume) {
    command += " " + AsArguments(*remedy.volume);
  } else if (remedy.operation == "stage") {
    command += " VOLUME";
  }
  return error.WithHint(fmt::format("{}: {}", error.hint.empty() ? "run" : error.hint, command));
}

}  // namespace csi_shim::cli
