#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/text.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/options.h"

namespace csi_shim::cli {
namespace {

constexpr const char* kOverviewExamples = R"(Examples:
  csi-shim create data --driver loop --size 1Gi
  csi-shim mount data /srv/data
  csi-shim umount /srv/data
  csi-shim mount --help
)";

struct Binding {
  const Command* command;  // Null for a global option.
  std::string_view name;
  CLI::Option* parsed;
};

CLI::Option* Declare(CLI::App& app, const Option& option) {
  const std::string name(option.name);
  const std::string help(option.help);
  if (option.IsFlag()) {
    return app.add_flag(name, help)->disable_flag_override();
  }
  // Values are taken as they are: "[a,b]" is no list.
  CLI::Option* declared = app.add_option(name)->description(help)->allow_extra_args(false);
  declared->option_text(option.value.empty() ? " " : std::string(option.value));
  declared->required(option.count == Option::Count::kRequired);
  return declared->multi_option_policy(option.count == Option::Count::kRepeated
                                           ? CLI::MultiOptionPolicy::TakeAll
                                           : CLI::MultiOptionPolicy::TakeLast);
}

std::string FooterOf(const Command& command) {
  std::string footer = "Examples:\n";
  for (const std::string_view example : command.examples) {
    footer += fmt::format("  csi-shim {}\n", example);
  }
  footer += "\nEvery command also takes these, which csi-shim --help explains:\n ";
  for (const Option& option : GlobalOptions()) footer += fmt::format(" {}", option.LongName());
  return footer;
}

// The word is named only if it looks like an option or a command: any other could be a secret.
Error UnexpectedWord(const std::string& word, const std::vector<Command>& commands,
                     const Command* chosen) {
  std::vector<std::string_view> known;
  if (word.starts_with('-')) {
    for (const Option& option : GlobalOptions() + (chosen ? chosen->options : Options())) {
      known.push_back(option.name);
    }
  } else if (chosen != nullptr) {
    return Usage("{} was given too many arguments", chosen->name);
  } else {
    for (const Command& command : commands) known.push_back(command.name);
  }
  const std::string name = word.substr(0, word.find('='));
  const auto nearest = Nearest(name, known);
  const Error error =
      Usage("unknown {} {}", word.starts_with('-') ? "option" : "command", Quoted(name));
  if (nearest == name) return Usage("{} must follow the command's name", name);
  return nearest ? error.WithHint(fmt::format("did you mean {}?", *nearest)) : error;
}

// "help mount" means "--help mount", and "version" means "--version".
std::vector<const char*> WithHelpAsOption(std::span<const char* const> words) {
  std::vector<const char*> respelled(words.begin(), words.end());
  const Options global = GlobalOptions();
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "help") respelled[i] = "--help";
    if (word == "version") respelled[i] = "--version";
    if (!word.starts_with('-')) break;
    const auto option = std::ranges::find(global, word, &Option::name);
    if (option != global.end() && !option->IsFlag()) ++i;
  }
  return respelled;
}

}  // namespace

Result<CommandLine> ParseCommandLine(const std::vector<Command>& commands,
                                     std::span<const char* const> words) {
  CLI::App app(std::string{kProgramSummary}, "csi-shim");
  app.set_version_flag(std::string(kVersion.name), fmt::format("csi-shim {}", Version()),
                       std::string(kVersion.help));
  app.set_help_flag(std::string(kHelp.name), std::string(kHelp.help));
  app.fallthrough()->require_subcommand(0, 1);
  app.footer(fmt::format("{}\nExit codes: {}", kOverviewExamples, kExitCodes));
  app.get_formatter()->column_width(32);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("Positionals", "Operands");

  std::vector<Binding> bindings;
  for (const Option& option : GlobalOptions())
    bindings.push_back({nullptr, option.name, Declare(app, option)});
  for (const Command& command : commands) {
    CLI::App* parser = app.add_subcommand(std::string(command.name), std::string(command.summary));
    parser->group(std::string(command.group));
    // Declaring every command's options would cost more than most commands do.
    if (std::ranges::count(words, command.name) == 0) continue;
    parser->footer(FooterOf(command));
    for (const Option& option : command.options) {
      bindings.push_back({&command, option.name, Declare(*parser, option)});
    }
  }

  CommandLine line;
  std::optional<Error> problem;
  try {
    app.parse(static_cast<int>(words.size()), WithHelpAsOption(words).data());
  } catch (const CLI::CallForHelp&) {
    return CommandLine{.text = app.help()};
  } catch (const CLI::CallForVersion&) {
    return CommandLine{.text = app.version() + "\n"};
  } catch (const CLI::ParseError& error) {
    problem = Usage("{}", error.what());
  }
  for (const Command& command : commands) {
    if (app.get_subcommand(std::string(command.name))->parsed()) line.command = &command;
  }
  std::vector<std::string> unexpected = app.remaining(/*recurse=*/true);
  std::erase(unexpected, "--");
  if (!unexpected.empty()) problem = UnexpectedWord(unexpected.front(), commands, line.command);
  if (!problem && line.command == nullptr) problem = Usage("no command was given");
  if (problem && problem->hint.empty()) {
    problem->hint = line.command ? fmt::format("see csi-shim {} --help", line.command->name)
                                 : "see csi-shim --help";
  }
  if (problem) return *problem;

  for (const auto& [command, name, parsed] : bindings) {
    if (command == nullptr || command == line.command) line.arguments.Set(name, parsed->results());
  }
  return line;
}

}  // namespace csi_shim::cli
