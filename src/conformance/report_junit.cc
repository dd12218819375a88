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

std::string TestCaseOf(const Outcome& outcome) {
  const std::string message = XmlEscaped(MessageOf(outcome));
  std::string body;
  if (outcome.grade == Grade::kFail) {
    body = fmt::format(R"(<failure type="{}" message="{}">{}</failure>)",
                       NameOf(outcome.check.level), message, XmlEscaped(ExplainFailure(outcome)));
  } else if (outcome.grade != Grade::kPass) {
    body = fmt::format(R"(<skipped message="{}{}"/>)",
                       outcome.grade == Grade::kWaived ? "waived: " : "", message);
  }
  const std::string& id = outcome.check.id;
  return fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}">{}</testcase>)",
                     id.substr(0, id.find('.')), id, SecondsIn(outcome.took), body);
}

}  // namespace

std::string ToJunit(const Report& report) {
  const auto count = [&](Grade grade) {
    return std::ranges::count(report.outcomes, grade, &Outcome::grade);
  };
  std::vector<std::string> lines = {
      R"(<?xml version="1.0" encoding="UTF-8"?>)", "<testsuites>",
      fmt::format(R"(  <testsuite name="{}" tests="{}" failures="{}" errors="0" skipped="{}" )"
                  R"(time="{:.3f}">)",
                  XmlEscaped(report.driver.empty() ? "conformance" : report.driver),
                  report.outcomes.size(), count(Grade::kFail),
                  count(Grade::kSkip) + count(Grade::kWaived), SecondsIn(report.took))};
  for (const Outcome& outcome : report.outcomes) lines.push_back(TestCaseOf(outcome));
  std::vector<std::string> trouble = report.leftovers;
  if (!report.cut_short.empty()) trouble.push_back(report.cut_short);
  if (!trouble.empty()) {
    lines.push_back(
        fmt::format("    <system-err>{}</system-err>", XmlEscaped(Join(trouble, "\n"))));
  }
  lines.emplace_back("  </testsuite>\n</testsuites>\n");
  return Join(lines, "\n");
}

}  // namespace csi_shim::conformance
