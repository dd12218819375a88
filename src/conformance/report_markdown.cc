// A report to publish.

#include "base/text.h"
#include "base/units.h"
#include "conformance/report.h"

namespace csi_shim::conformance {
namespace {

std::string MarkdownEscaped(std::string_view text) {
  std::string escaped;
  for (const char letter : Printable(text)) {
    if (std::string_view("\\`*_[]<>|&#~!$@").find(letter) != std::string_view::npos)
      escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string LoadSection(const LoadReport& load) {
  std::string text = fmt::format(
      "\n## {} volumes at once, in {}\n\n| Call | Count | Median, ms | 99th percentile, ms | Most, "
      "ms |\n|---|--:|--:|--:|--:|\n",
      load.volumes, FormatDuration(load.took));
  for (const Latency& one : LatenciesOf(load))
    text += fmt::format("| {} | {} | {:.1f} | {:.1f} | {:.1f} |\n", one.method, one.calls,
                        one.median, one.p99, one.most);
  const std::string growth = DescribeGrowth(load);
  return growth.empty() ? text : fmt::format("{}\nThe driver's process: {}.\n", text, growth);
}

}  // namespace

std::string ToMarkdown(const Report& report) {
  std::string text = fmt::format(
      "# CSI conformance of {}\n\n**Verdict: {}.** With {}: {}.\n",
      MarkdownEscaped(report.driver.empty() ? "the driver" : report.driver),
      NameOf(report.standing()), MarkdownEscaped(Join(report.kinds, ", ")), CountOutcomes(report));
  if (!report.cut_short.empty())
    text += fmt::format("\nThe run is incomplete: {}\n", MarkdownEscaped(report.cut_short));
  for (const std::string& warning : report.warnings)
    text += fmt::format("\nWarning: {}\n", MarkdownEscaped(warning));
  for (const std::string& leftover : report.leftovers)
    text += fmt::format("\nNot undone: {}\n", MarkdownEscaped(leftover));
  for (const Outcome& outcome : report.outcomes) {
    if (outcome.grade != Grade::kFail) continue;
    // Nothing can end an indented block of code from within.
    text += fmt::format("\n## {} ({})\n\n  {}\n", outcome.check.id, NameOf(outcome.check.level),
                        ReplaceAll(ExplainFailure(outcome), "\n ", "\n   "));
  }
  if (report.load) text += LoadSection(*report.load);
  text += "\n## Checks\n\n| Check | Level | Result | |\n|---|---|---|---|\n";
  for (const Outcome& outcome : report.outcomes)
    text += fmt::format("| `{}` | {} | {} | {} |\n", outcome.check.id, NameOf(outcome.check.level),
                        NameOf(outcome.grade), MarkdownEscaped(MessageOf(outcome)));
  return text;
}

}  // namespace csi_shim::conformance
