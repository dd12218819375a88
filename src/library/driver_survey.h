// Which drivers there are, and how they are doing.
#pragma once

#include <string>
#include <vector>

#include "flex/source.h"
#include "library/driver_directory.h"

namespace csi_shim {

struct DriverReport {
  std::string name;  // Empty for a socket that nobody names or answers on.
  std::string kind = "csi";
  std::string endpoint;
  std::string node_id;
  bool ready = false;
  std::vector<std::string> capabilities;
  std::string problem;  // Why it is not ready.
};

// One report for each driver among `registrations`, `more_endpoints` and what can be found under
// the root, by name. All are asked side by side, briefly. Writes nothing.
std::vector<DriverReport> SurveyDrivers(const StateRoot& root, DriverDirectory& directory,
                                        const std::vector<Registration>& registrations,
                                        const std::vector<std::string>& more_endpoints,
                                        const Call& call);

// The same for the FlexVolume drivers.
std::vector<DriverReport> SurveyFlexDrivers(const flex::Source& source, const Call& call);

}  // namespace csi_shim
