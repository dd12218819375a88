#include "base/table.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "daemon/api_client.h"

namespace csi_shim::cli {
namespace {

Result<std::vector<DriverReport>> FindDrivers(Invocation& invocation) {
  Engine& engine = invocation.engine();
  std::vector<std::string> named;
  if (!invocation.endpoints().node.empty()) {
    named.push_back(invocation.endpoints().node);
  } else if (const auto daemon = ApiClient::Connect(engine.layout())) {
    return daemon->ListDrivers(invocation.call());
  }
  std::vector<DriverReport> drivers =
      SurveyDrivers(engine.root(), engine.drivers(),
                    ScanRegistrations(engine.layout().Registrations(), invocation.call()), named,
                    invocation.call());
  for (DriverReport& driver : SurveyFlexDrivers(engine.flex_drivers(), invocation.call())) {
    drivers.push_back(std::move(driver));
  }
  return drivers;
}

Result<int> RunDrivers(Invocation& invocation) {
  const std::vector<DriverReport> drivers = CSI_TRY(FindDrivers(invocation));
  std::vector<Row> rows = {{"NAME", "KIND", "READY", "NODE ID", "ENDPOINT", "CAPABILITIES"}};
  for (const DriverReport& driver : drivers) {
    rows.push_back(
        {driver.name.empty() ? "?" : driver.name, driver.kind, driver.ready ? "yes" : "no",
         driver.node_id.empty() ? "-" : driver.node_id, driver.endpoint,
         driver.ready ? Join(driver.capabilities, " ") : fmt::format("({})", driver.problem)});
  }
  return invocation.Print(DriversDocument(drivers), FormatTable(std::move(rows)));
}

}  // namespace

Command DriversCommand() {
  return {"drivers",
          kLookingGroup,
          "Show the drivers that can be found, and what they can do",
          {},
          {"drivers", "drivers --endpoint /run/ebs/csi.sock"},
          RunDrivers};
}

}  // namespace csi_shim::cli
