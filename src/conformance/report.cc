#include "conformance/report.h"

#include <algorithm>

#include "base/text.h"
#include "base/units.h"

namespace csi_shim::conformance {

bool Report::BreaksAMust() const {
  return std::ranges::any_of(outcomes, [](const Outcome& outcome) {
    return outcome.grade == Grade::kFail && outcome.check.level == Level::kMust;
  });
}

std::string_view NameOf(Level level) { return level == Level::kMust ? "must" : "should"; }

std::string_view NameOf(Grade grade) {
  switch (grade) {
    case Grade::kFail:
      return "fail";
    case Grade::kSkip:
      return "skip";
    case Grade::kWaived:
      return "waived";
    case Grade::kPass:
      break;
  }
  return "pass";
}

std::string MessageOf(const Outcome& outcome) {
  if (outcome.grade == Grade::kPass) return outcome.check.rule;
  if (outcome.grade == Grade::kSkip) return outcome.reason;
  return fmt::format("expected {}, but {}", outcome.expected, outcome.seen);
}

std::string ExplainFailure(const Outcome& outcome) {
  const std::string calls = Join(outcome.calls, "\n            ");
  return fmt::format(
      "  rule      {}\n  spec      {}\n  expected  {}\n  seen      {}\n  calls     {}\n"
      "  rerun     {}\n",
      outcome.check.rule, outcome.check.section, outcome.expected, outcome.seen,
      calls.empty() ? "none" : calls, outcome.rerun);
}

std::string Summarize(const Report& report) {
  std::string text;
  int musts = 0;
  for (const Outcome& outcome : report.outcomes) {
    if (outcome.grade != Grade::kFail) continue;
    if (outcome.check.level == Level::kMust) ++musts;
    text += fmt::format("\nFAIL {} ({})\n{}", outcome.check.id, NameOf(outcome.check.level),
                        ExplainFailure(outcome));
  }
  if (!report.leftovers.empty()) {
    text += fmt::format("\nClean-up could not undo:\n  {}\n", Join(report.leftovers, "\n  "));
  }
  if (!report.cut_short.empty()) {
    text += fmt::format("\nThe run is incomplete: {}\n", report.cut_short);
  }
  const auto count = [&](Grade grade) {
    return std::ranges::count(report.outcomes, grade, &Outcome::grade);
  };
  return text + fmt::format("\n{}: {} passed, {} failed ({} must), {} waived, {} skipped, in {}\n",
                            report.driver.empty() ? "the driver" : report.driver,
                            count(Grade::kPass), count(Grade::kFail), musts, count(Grade::kWaived),
                            count(Grade::kSkip), FormatDuration(report.took));
}

std::string ToMarkdown(const std::vector<CheckInfo>& checks) {
  std::string table = "| Check | Level | Rule | Section | Needs |\n|---|---|---|---|---|\n";
  for (const CheckInfo& check : checks) {
    table += fmt::format("| `{}` | {} | {} | {} | {} |\n", check.id, NameOf(check.level),
                         check.rule, check.section, Join(check.needs, ", "));
  }
  return table;
}

}  // namespace csi_shim::conformance
