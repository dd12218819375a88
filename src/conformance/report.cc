#include "conformance/report.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"
#include "base/units.h"

namespace csi_shim::conformance {

namespace {

// Such as "12 (9 must): blocked by create.succeeds", a line for each reason.
std::string ListOmissions(const Report& report) {
  std::map<std::string, std::pair<int, int>> by_reason;
  for (const Outcome& outcome : report.outcomes) {
    if (outcome.grade != Grade::kSkip) continue;
    auto& [all, musts] =
        by_reason[outcome.earlier.empty() ? outcome.reason : "blocked by " + outcome.earlier];
    ++all;
    if (outcome.check.level == Level::kMust) ++musts;
  }
  std::string text = by_reason.empty() ? "" : "\nDid not run:\n";
  for (const auto& [reason, counts] : by_reason) {
    text += fmt::format("  {} ({} must): {}\n", counts.first, counts.second, reason);
  }
  return text;
}

std::string DescribeLoad(const LoadReport& load) {
  std::string text =
      fmt::format("\n{} volumes at once, in {}:\n  {:<28}{:>7}{:>12}{:>12}{:>12}\n", load.volumes,
                  FormatDuration(load.took), "CALL", "COUNT", "MEDIAN ms", "P99 ms", "MOST ms");
  for (const Latency& one : LatenciesOf(load))
    text += fmt::format("  {:<28}{:>7}{:>12.1f}{:>12.1f}{:>12.1f}\n", one.method, one.calls,
                        one.median, one.p99, one.most);
  const std::string growth = DescribeGrowth(load);
  return growth.empty() ? text : fmt::format("{}  The driver's process: {}\n", text, growth);
}

std::string GroundsOf(const Report& report) {
  const auto count = [&](Grade grade) {
    return std::ranges::count_if(
        report.outcomes, [&](const Outcome& one) { return one.fails_run && one.grade == grade; });
  };
  if (report.standing() != Standing::kFail) return "";
  const auto blocked = count(Grade::kSkip);
  return fmt::format(", for {} failed{}", count(Grade::kFail),
                     blocked > 0 ? fmt::format(" and {} blocked", blocked) : "");
}

}  // namespace

Standing Report::standing() const {
  if (std::ranges::any_of(outcomes, &Outcome::fails_run)) return Standing::kFail;
  return cut_short.empty() ? Standing::kPass : Standing::kIncomplete;
}

std::string_view NameOf(Omission omission) {
  return std::array{"inapplicable", "left-out", "blocked", "unfinished"}.at(
      static_cast<std::size_t>(omission));
}

std::string_view NameOf(Standing standing) {
  return std::array{"pass", "fail", "incomplete"}.at(static_cast<std::size_t>(standing));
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
  return fmt::format("{}expected {}, but {}",
                     outcome.under.empty() ? "" : "under " + outcome.under + ", ", outcome.expected,
                     outcome.seen);
}

std::string ExplainFailure(const Outcome& outcome) {
  std::string text;
  const auto add = [&](std::string_view label, const std::vector<std::string>& lines) {
    if (!lines.empty()) text += fmt::format("  {:<10}{}\n", label, Join(lines, "\n            "));
  };
  std::vector<std::string> summaries;
  std::vector<std::string> commands;
  for (const auto& [summary, command] : outcome.calls) {
    summaries.push_back(summary);
    if (!command.empty()) commands.push_back(command);
  }
  add("rule", {outcome.check.rule});
  add("spec", {outcome.check.section});
  if (!outcome.under.empty()) add("under", {outcome.under});
  add("expected", {outcome.expected});
  add("seen", {outcome.seen});
  if (!outcome.earlier.empty())
    add("see also", {outcome.earlier + ", which may be the same fault"});
  add("calls", summaries);
  add("requests", commands);
  add("log", outcome.log);
  add("rerun", {outcome.rerun});
  add("undo", outcome.undo);
  return text;
}

std::vector<Latency> LatenciesOf(const LoadReport& load) {
  std::vector<Latency> all;
  for (auto [method, times] : load.latencies) {
    std::ranges::sort(times);
    const auto at = [&sorted = times](std::size_t percent) {
      return std::chrono::duration<double, std::milli>(
                 sorted[(sorted.size() * percent + 99) / 100 - 1])
          .count();
    };
    all.push_back({method, times.size(), at(50), at(99), at(100)});
  }
  return all;
}

std::string DescribeGrowth(const LoadReport& load) {
  if (!load.before || !load.after) return "";
  const ProcessUsage& before = *load.before;
  const ProcessUsage& after = *load.after;
  return fmt::format("descriptors {} to {}, threads {} to {}, children {} to {}, memory {} to {}",
                     before.descriptors, after.descriptors, before.threads, after.threads,
                     before.children, after.children, FormatSize(before.resident_bytes),
                     FormatSize(after.resident_bytes));
}

std::string CountOutcomes(const Report& report) {
  const auto count = [&](Grade grade) {
    return std::ranges::count(report.outcomes, grade, &Outcome::grade);
  };
  const auto musts = std::ranges::count_if(report.outcomes, [](const Outcome& one) {
    return one.grade == Grade::kFail && one.check.level == Level::kMust;
  });
  return fmt::format("{} passed, {} failed ({} must), {} waived, {} skipped, in {}",
                     count(Grade::kPass), count(Grade::kFail), musts, count(Grade::kWaived),
                     count(Grade::kSkip), FormatDuration(report.took));
}

std::string Summarize(const Report& report) {
  std::string text;
  for (const Outcome& outcome : report.outcomes) {
    if (outcome.grade != Grade::kFail) continue;
    text += fmt::format("\nFAIL {} ({})\n{}", outcome.check.id, NameOf(outcome.check.level),
                        ExplainFailure(outcome));
  }
  if (!report.leftovers.empty()) {
    text += fmt::format("\nClean-up could not undo:\n  {}\n", Join(report.leftovers, "\n  "));
  }
  if (report.load) text += DescribeLoad(*report.load);
  text += ListOmissions(report);
  for (const std::string& warning : report.warnings)
    text += fmt::format("\nWarning: {}\n", warning);
  if (!report.cut_short.empty()) {
    text += fmt::format("\nThe run is incomplete: {}\n", report.cut_short);
  }
  return text + fmt::format("\n{}, with {}: {}\nVerdict: {}{}\n",
                            report.driver.empty() ? "the driver" : report.driver,
                            Join(report.kinds, ", "), CountOutcomes(report),
                            NameOf(report.standing()), GroundsOf(report));
}

}  // namespace csi_shim::conformance
