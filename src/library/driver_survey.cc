#include "library/driver_survey.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "store/last_endpoints.h"

namespace csi_shim {
namespace {

constexpr Duration kSurveyPatience = std::chrono::seconds(3);

Result<void> Question(DriverDirectory& directory, DriverReport& report, const Call& call) {
  const CsiPlugin plugin = CSI_TRY(directory.Connect(report.endpoint, call));
  report.name = plugin.name();
  report.capabilities = CSI_TRY(plugin.Capabilities(call));
  // A driver that does not attach need not have a node id.
  if (const auto node = plugin.ThisNode(call)) report.node_id = node->id;
  if (!CSI_TRY(plugin.IsReady(call))) return Retry("it says that it is still starting");
  report.ready = true;
  return {};
}

}  // namespace

std::vector<DriverReport> SurveyDrivers(const StateRoot& root, DriverDirectory& directory,
                                        const std::vector<Registration>& registrations,
                                        const std::vector<std::string>& more_endpoints,
                                        const Call& call) {
  std::vector<DriverReport> reports;
  const auto add = [&](std::string_view name, std::string_view endpoint) {
    if (std::ranges::count(reports, endpoint, &DriverReport::endpoint) > 0) return;
    reports.push_back({.name = std::string(name), .endpoint = std::string(endpoint)});
  };
  for (const std::string& endpoint : more_endpoints) add("", endpoint);
  for (const Registration& found : registrations) add(found.name, "unix://" + found.endpoint.str());
  for (const auto& [name, endpoint] : ReadLastEndpoints(root)) add(name, endpoint);
  for (const std::string& endpoint : directory.ConventionalEndpoints()) add("", endpoint);
  if (directory.hosts_loop_driver()) add(kLoopDriverName, kHostedEndpoint);

  const Call brief = {.deadline = DeadlineOf(AtMost(call, kSurveyPatience)), .stop = call.stop};
  {
    std::vector<std::jthread> askers;
    askers.reserve(reports.size());
    for (DriverReport& report : reports) {
      askers.emplace_back([&] {
        const auto asked = Question(directory, report, brief);
        if (!asked) report.problem = asked.error().message;
      });
    }
  }
  // Of several sockets for one name, show the first that is ready.
  std::ranges::stable_sort(reports, [](const DriverReport& a, const DriverReport& b) {
    return a.name != b.name ? a.name < b.name : a.ready && !b.ready;
  });
  const auto repeats = std::ranges::unique(
      reports, [](const auto& a, const auto& b) { return !a.name.empty() && a.name == b.name; });
  reports.erase(repeats.begin(), repeats.end());
  return reports;
}

std::vector<DriverReport> SurveyFlexDrivers(const flex::Source& source, const Call& call) {
  std::vector<DriverReport> reports;
  const auto entries = source.catalog().List(AtMost(call, kSurveyPatience));
  if (!entries) {
    Log(LogLevel::kWarning, "{}", Describe(entries.error()));
    return reports;
  }
  for (const auto& [installation, loaded] : *entries) {
    reports.push_back(
        {.name = installation.Name(),
         .kind = "flex",
         .endpoint = installation.Executable().str(),
         .node_id = source.node_name(),
         .ready = static_cast<bool>(loaded),
         .capabilities = loaded ? (*loaded)->capabilities().Names() : std::vector<std::string>(),
         .problem = loaded ? "" : Describe(loaded.error())});
  }
  return reports;
}

}  // namespace csi_shim
