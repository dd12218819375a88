#include <nlohmann/json.hpp>

#include "base/document.h"
#include "conformance/report.h"

namespace csi_shim::conformance {
namespace {

nlohmann::ordered_json DescribeCheck(const CheckInfo& check) {
  return {{"id", check.id},
          {"level", NameOf(check.level)},
          {"rule", check.rule},
          {"section", check.section}};
}

nlohmann::ordered_json DescribeLoadAsJson(const LoadReport& load) {
  const auto describe = [](const std::optional<ProcessUsage>& usage) -> nlohmann::ordered_json {
    if (!usage) return nullptr;
    return {{"descriptors", usage->descriptors},
            {"threads", usage->threads},
            {"children", usage->children},
            {"residentBytes", usage->resident_bytes}};
  };
  auto calls = nlohmann::ordered_json::array();
  for (const Latency& one : LatenciesOf(load))
    calls.push_back({{"method", one.method},
                     {"count", one.calls},
                     {"medianMs", one.median},
                     {"p99Ms", one.p99},
                     {"mostMs", one.most}});
  return {{"volumes", load.volumes},
          {"milliseconds", load.took.count()},
          {"calls", calls},
          {"before", describe(load.before)},
          {"after", describe(load.after)}};
}

std::string AsDocument(const nlohmann::ordered_json& json) {
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string ToJson(const Report& report) {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(text);
  };
  auto checks = nlohmann::ordered_json::array();
  for (const Outcome& outcome : report.outcomes) {
    auto& entry = checks.emplace_back(DescribeCheck(outcome.check));
    entry["result"] = NameOf(outcome.grade);
    entry["message"] = MessageOf(outcome);
    entry["milliseconds"] = outcome.took.count();
    entry["failsRun"] = outcome.fails_run;
    if (outcome.grade == Grade::kPass) continue;
    if (outcome.grade == Grade::kSkip) {
      entry["cause"] = NameOf(outcome.omission);
      entry["blockedBy"] = or_null(outcome.earlier);
      continue;
    }
    entry["under"] = or_null(outcome.under);
    entry["expected"] = outcome.expected;
    entry["seen"] = outcome.seen;
    entry["seeAlso"] = or_null(outcome.earlier);
    entry["calls"] = nlohmann::ordered_json::array();
    entry["requests"] = nlohmann::ordered_json::array();
    for (const auto& [summary, command] : outcome.calls) {
      entry["calls"].push_back(summary);
      if (!command.empty()) entry["requests"].push_back(command);
    }
    entry["log"] = outcome.log;
    entry["rerun"] = outcome.rerun;
    entry["undo"] = outcome.undo;
  }
  return AsDocument({{"driver", or_null(report.driver)},
                     {"verdict", NameOf(report.standing())},
                     {"kinds", report.kinds},
                     {"checks", checks},
                     {"load", report.load ? DescribeLoadAsJson(*report.load) : nullptr},
                     {"leftovers", report.leftovers},
                     {"warnings", report.warnings},
                     {"incomplete", or_null(report.cut_short)}});
}

Result<std::set<std::string>> FailuresIn(std::string_view json) {
  const DocumentNode report = CSI_TRY(ParseJson(json));
  const DocumentNode* checks = report.Find("checks");
  if (checks == nullptr || checks->kind != DocumentNode::Kind::kList)
    return Usage("it has no list of checks");
  std::set<std::string> ids;
  for (const DocumentNode& check : checks->children) {
    const DocumentNode* id = check.Find("id");
    const DocumentNode* result = check.Find("result");
    if (id == nullptr || result == nullptr)
      return Usage("line {}: a check needs an id and a result", check.line);
    if (result->text == NameOf(Grade::kFail) || result->text == NameOf(Grade::kWaived))
      ids.insert(id->text);
  }
  return ids;
}

std::string ToJson(const std::vector<CheckInfo>& checks) {
  auto entries = nlohmann::ordered_json::array();
  for (const CheckInfo& check : checks) {
    entries.emplace_back(DescribeCheck(check))["needs"] = check.needs;
  }
  return AsDocument({{"checks", entries}});
}

}  // namespace csi_shim::conformance
