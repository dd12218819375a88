#include <algorithm>
#include <cstdio>

#include "base/text.h"
#include "cli/advice.h"
#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/config_file.h"
#include "cli/documents.h"
#include "cli/interrupt.h"
#include "cli/invocation.h"
#include "cli/manifest_option.h"
#include "cli/options.h"
#include "cli/shortage.h"
#include "os/process.h"
#include "os/processes.h"

namespace csi_shim::cli {
namespace {

int PrintError(const Error& error, bool as_json) {
  if (as_json) {
    std::puts(ErrorDocument(error).c_str());
  } else {
    std::fputs(fmt::format("csi-shim: {}\n", Printable(error.message)).c_str(), stderr);
    if (!error.hint.empty())
      std::fputs(fmt::format("  {}\n", Printable(error.hint)).c_str(), stderr);
  }
  return static_cast<int>(error.code);
}

Result<void> Enter(const std::string& text) {
  const auto pid = ParseInteger<pid_t>(text);
  if (pid.value_or(0) <= 0) return Usage("{} is not a process id", Quoted(text));
  const Result<void> entered = EnterMountNamespaceOf(*pid);
  if (entered) return {};
  return entered.error().WithHint("it needs root, and in a pod both privileged and hostPID");
}

int Run(std::span<const char* const> words) {
  ExitOnShortage();
  RaiseDescriptorLimit();  // Each volume that is being worked on holds one for its lock.
  const std::vector<Command> commands = AllCommands();
  auto line = ParseCommandLine(commands, words);
  if (!line)
    return PrintError(line.error(), std::ranges::count(words, std::string_view("--json")) > 0);
  if (line->command == nullptr) return std::fputs(line->text.c_str(), stdout) < 0 ? 1 : 0;

  Result<void> ready = ApplyConfigFile(*line->command, line->arguments);
  if (ready && line->arguments.Has(kEnter)) ready = ReadOption(line->arguments, kEnter, Enter);
  if (ready) ready = ApplyManifest(*line->command, line->arguments);
  if (!ready)
    return PrintError(WithAdvice(ready.error(), line->arguments), line->arguments.Has(kJson));
  Invocation invocation(std::move(line->arguments), StopOnInterrupt());
  const Result<void> started = invocation.Start(line->command->takes_tcp);
  const Result<int> exit_code = started ? line->command->run(invocation) : started.error();
  invocation.ClearProgress();
  if (!exit_code)
    return PrintError(WithAdvice(exit_code.error(), invocation.arguments()),
                      invocation.wants_json());
  // A caller must not take a list that was cut short for the whole.
  if (std::ferror(stdout) != 0) return PrintError(Retry("cannot write to standard output"), false);
  return *exit_code;
}

}  // namespace
}  // namespace csi_shim::cli

// NOLINTNEXTLINE(bugprone-exception-escape): one would be our own bug, and should stop the process.
int main(int argc, char** argv) {
  return csi_shim::cli::Run({argv, static_cast<std::size_t>(argc)});
}
