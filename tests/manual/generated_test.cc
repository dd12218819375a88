// The man page and the completions, in the programs that read them.
#include "base/text.h"
#include "fakes/shim_test.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

class Generated : public ShimTest {
 protected:
  std::string Generate(const std::string& kind, std::string_view name) {
    const ProgramResult generated = Shim({"generate", kind});
    EXPECT_THAT(generated, Exits(0));
    WriteText(sandbox() / name, generated.out);
    return (sandbox() / name).str();
  }

  // What bash offers for the last of `words`, in a directory that holds the file "completion".
  Words OfferedByBash(const Words& words) {
    Generate("bash-completion", "completion");
    const ProgramResult offered = RunToEnd(
        Words{"bash", "-c",
              R"(cd "$0"; . ./completion; COMP_WORDS=(csi-shim "$@"); COMP_CWORD=$#; _csi_shim
                 echo "${COMPREPLY[@]}")",
              sandbox().path().str()} +
        words);
    EXPECT_EQ(offered.err, "");
    const auto pieces = Split(Trim(offered.out), ' ');
    return offered.out == "\n" ? Words() : Words(pieces.begin(), pieces.end());
  }

  // What the line has become after a tab at its end.
  std::string CompletedByZsh(const std::string& line) {
    Generate("zsh-completion", "_csi-shim");
    return RunToEnd({"zsh", "-f", InCheckout("tests/manual/press-tab.zsh").str(),
                     sandbox().path().str(), line})
        .out;
  }
};

TEST_F(Generated, TheManPageHasAllThatTheHelpHas) {
  const ProgramResult page =
      RunToEnd({"man", "--warnings", "--local-file", Generate("man-page", "csi-shim.1")},
               {"MANWIDTH=200", "LC_ALL=C"});
  ASSERT_THAT(page, Exits(0));
  EXPECT_EQ(page.err, "");
  const Words commands = OfferedByBash({""});
  ASSERT_THAT(commands, testing::IsSupersetOf({"mount", "doctor", "serve", "generate"}));
  for (const std::string& command : commands) {
    const std::string help = Shim({"help", command}).out;
    ASSERT_THAT(help, HasSubstr("Usage: csi-shim " + command));
    for (const std::string_view line : Split(help, '\n')) {
      // An option's explanation, or an example.
      if (!line.starts_with("  ") || line.starts_with("  --root")) continue;
      const std::string_view last_column = line.substr(line.rfind("  ") + 2);
      EXPECT_NE(page.out.find(last_column), std::string::npos) << command << ": " << last_column;
    }
  }
}

TEST_F(Generated, BashCompletesCommandsOptionsValuesAndPaths) {
  EXPECT_THAT(OfferedByBash({"un"}), ElementsAre("unpublish", "unstage"));
  EXPECT_THAT(OfferedByBash({"--root", "list", "-v", "doc"}), ElementsAre("doctor"));
  EXPECT_THAT(OfferedByBash({"mount", "--fs"}), ElementsAre("--fs-type", "--fs-group"));
  EXPECT_THAT(OfferedByBash({"list", "--f"}), ElementsAre("--flex-dir"));
  EXPECT_THAT(OfferedByBash({"serve", "--log-format", ""}), ElementsAre("text", "json"));
  EXPECT_THAT(OfferedByBash({"list", "--driver", "="}), ElementsAre("loop"));
  EXPECT_THAT(OfferedByBash({"generate", "z"}), ElementsAre("zsh-completion"));
  EXPECT_THAT(OfferedByBash({"mount", "comp"}), IsEmpty());
  EXPECT_THAT(OfferedByBash({"mount", "--fs-type", "=", "xfs", "data", "comp"}),
              ElementsAre("completion"));
}

TEST_F(Generated, ZshCompletesCommandsOptionsValuesAndPaths) {
  EXPECT_EQ(CompletedByZsh("csi-shim --root /x doc"), "csi-shim --root /x doctor ");
  EXPECT_EQ(CompletedByZsh("csi-shim doctor --rep"), "csi-shim doctor --repair ");
  EXPECT_EQ(CompletedByZsh("csi-shim serve --log-format j"), "csi-shim serve --log-format json ");
  EXPECT_EQ(CompletedByZsh("csi-shim mount data _csi"), "csi-shim mount data _csi-shim ");
}

TEST_F(Generated, AnUnknownKindIsBadUsage) {
  EXPECT_THAT(Shim({"generate", "fish"}), ExitsSaying(2, "zsh-completion"));
}

}  // namespace
}  // namespace csi_shim::test
