#include "base/text.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/reference/reference.h"

namespace csi_shim::cli {
namespace {

constexpr std::string_view kManOpening = R"(.SH NAME
csi\-shim \- mount volumes through any CSI driver
.SH SYNOPSIS
.B csi\-shim
.RI [ OPTIONS "] " COMMAND " [" OPERANDS ]
.SH DESCRIPTION
)";

constexpr std::string_view kManClosing = R"(.SH FILES
.TP
.I /var/lib/csi\-shim
The default root. Live volumes are mounted inside it, so never delete it recursively.
.TP
.I /etc/csi\-shim/config.yaml
The options that csi\-shim.service gives the daemon.
.SH SEE ALSO
The manual, which starts at
.IR /usr/share/doc/csi\-shim/README.md .
)";

// Text that roff prints as it is, wherever it stands in a line.
std::string Roff(std::string_view text) {
  const std::string escaped = ReplaceAll(ReplaceAll(text, "\\", "\\e"), "-", "\\-");
  return (text.starts_with('.') ? "\\&" : "") + ReplaceAll(escaped, "'", "\\(aq");
}

std::string ManOptions(const Options& options) {
  std::string text;
  for (const Option& option : options) {
    text += fmt::format(".TP\n\\f{}{}\\fR", option.IsOperand() ? 'I' : 'B',
                        Roff(ReplaceAll(option.name, ",", ", ")));
    if (!option.value.empty()) text += fmt::format(" \\fI{}\\fR", Roff(option.value));
    text += fmt::format("\n{}\n", Roff(option.help));
  }
  return text;
}

std::string ManCommand(const Command& command) {
  std::string usage(command.name);
  for (const Option& option : command.options) {
    if (option.count == kRequired) {
      usage += fmt::format(" {}", Trim(fmt::format("{} {}", option.name, option.value)));
    } else if (option.IsOperand()) {
      usage += fmt::format(" [{}]", option.name);
    }
  }
  std::string text = fmt::format(".SS {}\n{}.\n{}.PP\n.EX\n", Roff(usage), Roff(command.summary),
                                 ManOptions(command.options));
  for (const std::string_view example : command.examples) {
    text += fmt::format("csi\\-shim {}\n", Roff(example));
  }
  return text + ".EE\n";
}

}  // namespace

std::string ManPage(const std::vector<Command>& commands) {
  std::string page =
      fmt::format(".TH CSI\\-SHIM 1 \"\" \"csi\\-shim {}\"\n.nh\n.ad l\n", Version());
  page += fmt::format("{}{}\n", kManOpening, Roff(kProgramSummary));
  page += ".SH OPTIONS\nEvery command takes these, before or after its name.\n";
  page += "Defaults are in brackets.\n" + ManOptions(Options{kHelp, kVersion} + GlobalOptions());
  std::string_view group;
  for (const Command& command : commands) {
    if (command.group != group) page += fmt::format(".SH Commands: {}\n", Roff(command.group));
    group = command.group;
    page += ManCommand(command);
  }
  return page + fmt::format(".SH EXIT STATUS\n{}\n{}", Roff(kExitCodes), kManClosing);
}

}  // namespace csi_shim::cli
