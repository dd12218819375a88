#include "base/text.h"
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/json.h"
#include "cli/options.h"
#include "cli/reference/reference.h"

namespace csi_shim::cli {
namespace {

constexpr Option kGeneratedKind = {"KIND", "", "man-page, bash-completion or zsh-completion",
                                   kRequired, "man-page bash-completion zsh-completion"};

Result<std::string> GenerateReference(const std::string& kind) {
  if (kind == "man-page") return ManPage(AllCommands());
  if (kind == "bash-completion") return BashCompletion(AllCommands());
  if (kind == "zsh-completion") return ZshCompletion(AllCommands());
  return Usage("cannot generate {}", Quoted(kind))
      .WithHint(fmt::format("use {}", kGeneratedKind.help));
}

Result<int> RunGenerate(Invocation& invocation) {
  const std::string text = CSI_TRY(GenerateReference(invocation.arguments().Get(kGeneratedKind)));
  return invocation.Print(Dump({{"text", text}}), text);
}

}  // namespace

Command GenerateCommand() {
  return {"generate",
          kSetUpGroup,
          "Print the man page, or the completion for a shell",
          {kGeneratedKind},
          {"generate bash-completion > ~/.local/share/bash-completion/completions/csi-shim",
           "generate man-page | man -l -"},
          RunGenerate};
}

}  // namespace csi_shim::cli
