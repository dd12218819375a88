#include <nlohmann/json.hpp>

#include "conformance/report.h"

namespace csi_shim::conformance {
namespace {

nlohmann::ordered_json DescribeCheck(const CheckInfo& check) {
  return {{"id", check.id},
          {"level", NameOf(check.level)},
          {"rule", check.rule},
          {"section", check.section}};
}

std::string AsDocument(const nlohmann::ordered_json& json) {
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string ToJson(const Report& report) {
  auto checks = nlohmann::ordered_json::array();
  for (const Outcome& outcome : report.outcomes) {
    auto& entry = checks.emplace_back(DescribeCheck(outcome.check));
    entry["result"] = NameOf(outcome.grade);
    entry["message"] = MessageOf(outcome);
    entry["milliseconds"] = outcome.took.count();
    if (outcome.grade != Grade::kFail && outcome.grade != Grade::kWaived) continue;
    entry["expected"] = outcome.expected;
    entry["seen"] = outcome.seen;
    entry["calls"] = outcome.calls;
    entry["rerun"] = outcome.rerun;
  }
  const auto or_null = [](const std::string& text) {
    return text.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(text);
  };
  return AsDocument({{"driver", or_null(report.driver)},
                     {"checks", checks},
                     {"leftovers", report.leftovers},
                     {"incomplete", or_null(report.cut_short)}});
}

std::string ToJson(const std::vector<CheckInfo>& checks) {
  auto entries = nlohmann::ordered_json::array();
  for (const CheckInfo& check : checks) {
    entries.emplace_back(DescribeCheck(check))["needs"] = check.needs;
  }
  return AsDocument({{"checks", entries}});
}

}  // namespace csi_shim::conformance
