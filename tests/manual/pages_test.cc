// What the README and the manual show is what happens.
#include <algorithm>

#include "base/text.h"
#include "daemon_rig/daemon_test.h"
#include "support/checkout.h"
#include "support/transcript.h"

namespace csi_shim::test {
namespace {

// A busy machine makes a command say what it is waiting for.
std::string WithoutProgress(std::string_view output) {
  std::vector<std::string> lines;
  for (const std::string_view line : Split(output, '\n')) {
    if (!line.starts_with("csi-shim: info: ") ||
        line.find("s waiting for ") == std::string_view::npos)
      lines.emplace_back(line);
  }
  return Join(lines, "\n");
}

class Manual : public DaemonTest {
 protected:
  // The reader's root and /srv are ours in the sandbox.
  void ExpectRunsAsPrinted(std::string_view page) {
    const std::string readers_root = "/var/lib/csi-shim";
    const std::string top = sandbox().path().str();
    const auto exchanges = ExchangesIn(CodeIn(ReadText(InCheckout(page)), "console"));
    ASSERT_THAT(exchanges, Not(IsEmpty()));
    for (const ShownCommand& exchange : exchanges) {
      const std::string command = ReplaceAll(ReplaceAll(exchange.command, "/srv/", top + "/srv/"),
                                             readers_root, root().str());
      const ProgramResult ran = RunToEnd(
          {"bash", "-c", R"(cd "$TMPDIR"; PATH=$0:$PATH; exec 2>&1; )" + command, BuiltProgram("")},
          {"CSI_SHIM_ROOT=" + root().str(), "TMPDIR=" + top});
      const std::string printed = ReplaceAll(
          ReplaceAll(WithoutProgress(Trim(ran.out)), root().str(), readers_root), top, "");
      ASSERT_PRED2(IsAsShown, printed, exchange.output) << exchange.command;
      ASSERT_EQ(ran.exit_code, exchange.exit_code) << exchange.command;
    }
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
};

TEST_F(Manual, TheTutorialRunsAsPrinted) {
  StartDaemon();
  ExpectRunsAsPrinted("docs/tutorial.md");
}

TEST_F(Manual, TheUpkeepPageRunsAsPrinted) { ExpectRunsAsPrinted("docs/upkeep.md"); }

TEST_F(Manual, TheDemoPrintsWhatTheReadmeShows) {
  const ProgramResult demo = RunToEnd({InCheckout("packaging/dev/demo").str(), BuiltProgram("")},
                                      {"TMPDIR=" + sandbox().path().str()});
  ASSERT_THAT(demo, Exits(0));
  const auto printed = ExchangesIn(ReplaceAll(demo.out, sandbox().path().str(), "/tmp"));
  const auto shown = ExchangesIn(CodeIn(ReadText(InCheckout("README.md")), "console"));
  ASSERT_THAT(shown, Not(IsEmpty()));
  auto next = printed.begin();
  for (const ShownCommand& exchange : shown) {
    next = std::ranges::find(next, printed.end(), exchange.command, &ShownCommand::command);
    ASSERT_NE(next, printed.end()) << "the demo does not run " << exchange.command;
    EXPECT_PRED2(IsAsShown, next->output, exchange.output);
    ++next;
  }
}

TEST_F(Manual, EachSettingOfTheSampleConfigurationIsTaken) {
  std::string settings;
  const std::string sample = ReadText(InCheckout("packaging/systemd/config.yaml"));
  for (const std::string_view line : Split(sample, '\n')) {
    if (line.size() > 1 && line[1] != ' ') settings += fmt::format("{}\n", line.substr(1));
  }
  ASSERT_THAT(settings, HasSubstr("\nresync-period:"));
  WriteText(sandbox() / "config.yaml", settings);
  // Keys, periods and numbers are checked before the kubeconfig is read, which ends it.
  const std::string missing = (sandbox() / "no-kubeconfig").str();
  EXPECT_THAT(
      Shim({"serve", "--config", (sandbox() / "config.yaml").str(), "--kubeconfig", missing}),
      ExitsSaying(2, missing));
}

}  // namespace
}  // namespace csi_shim::test
