#include <algorithm>

#include "base/text.h"
#include "conformance/report.h"

namespace csi_shim::conformance {
namespace {

// XML cannot hold control characters, invalid UTF-8, U+FFFE or U+FFFF, even as references.
std::string XmlEscaped(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string_view line : Split(text, '\n')) lines.push_back(Printable(line));
  std::string escaped = Join(lines, "\n");
  for (const auto& [from, to] : {std::pair{"&", "&amp;"},
                                 {"<", "&lt;"},
                                 {">", "&gt;"},
                                 {"\"", "&quot;"},
                                 {"\xEF\xBF\xBE", "\\ufffe"},
                                 {"\xEF\xBF\xBF", "\\uffff"}}) {
    escaped = ReplaceAll(escaped, from, to);
  }
  return escaped;
}

double SecondsIn(Duration duration) { return std::chrono::duration<double>(duration).count(); }

// A CI system must go red exactly when the exit code is not 0.
std::string_view ElementOf(const Outcome& outcome) {
  if (outcome.fails_run) return outcome.grade == Grade::kFail ? "failure" : "error";
  return outcome.grade == Grade::kPass ? "" : "skipped";
}

std::string TestCaseOf(const Outcome& outcome) {
  const bool has_failed = outcome.grade == Grade::kFail || outcome.grade == Grade::kWaived;
  const std::string message = XmlEscaped(MessageOf(outcome));
  const std::string details = has_failed ? XmlEscaped(ExplainFailure(outcome)) : "";
  std::string body;
  if (outcome.fails_run) {
    body = fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", ElementOf(outcome),
                       NameOf(outcome.check.level), message, details);
  } else if (has_failed) {
    body = fmt::format(R"(<skipped message="{}: {}">{}</skipped>)",
                       outcome.grade == Grade::kWaived ? "waived" : "failed, as a should", message,
                       details);
  } else if (outcome.grade == Grade::kSkip) {
    body = fmt::format(R"(<skipped message="{}"/>)", message);
  }
  if (!outcome.log.empty())
    body += fmt::format("<system-out>{}</system-out>", XmlEscaped(Join(outcome.log, "\n")));
  const std::string& id = outcome.check.id;
  return fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}">{}</testcase>)",
                     id.substr(0, id.find('.')), id, SecondsIn(outcome.took), body);
}

}  // namespace

std::string ToJunit(const Report& report) {
  const auto count = [&](std::string_view element) {
    return std::ranges::count(report.outcomes, element, ElementOf);
  };
  const int incomplete = report.cut_short.empty() ? 0 : 1;
  std::vector<std::string> lines = {
      R"(<?xml version="1.0" encoding="UTF-8"?>)", "<testsuites>",
      fmt::format(R"(  <testsuite name="{}" tests="{}" failures="{}" errors="{}" skipped="{}" )"
                  R"(time="{:.3f}">)",
                  XmlEscaped(report.driver.empty() ? "conformance" : report.driver),
                  report.outcomes.size() + incomplete, count("failure"),
                  count("error") + incomplete, count("skipped"), SecondsIn(report.took))};
  for (const Outcome& outcome : report.outcomes) lines.push_back(TestCaseOf(outcome));
  if (incomplete > 0) {
    lines.push_back(fmt::format(
        R"(    <testcase classname="run" name="run.complete"><error message="{}"/></testcase>)",
        XmlEscaped(report.cut_short)));
  }
  std::vector<std::string> trouble = report.leftovers;
  trouble.insert(trouble.end(), report.warnings.begin(), report.warnings.end());
  if (!trouble.empty()) {
    lines.push_back(
        fmt::format("    <system-err>{}</system-err>", XmlEscaped(Join(trouble, "\n"))));
  }
  lines.emplace_back("  </testsuite>\n</testsuites>\n");
  return Join(lines, "\n");
}

}  // namespace csi_shim::conformance
