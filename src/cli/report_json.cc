#include "cli/report_json.h"

namespace csi_shim::cli {

Json ReportJson(const VolumeReport& report) {
  Json targets = Json::array();
  for (const TargetReport& target : report.targets) {
    targets.push_back({{"path", OrNull(target.path)},
                       {"state", NameOf(target.state)},
                       {"readOnly", target.path.empty() ? Json() : Json(target.read_only)},
                       {"owner", OrNull(target.owner)}});
  }
  const auto& volume = report.volume;
  return {{"driver", volume ? Json(volume->driver) : Json()},
          {"volume", volume ? Json(volume->handle) : Json()},
          {"uniqueName", volume ? Json(UniqueName(*volume)) : Json()},
          {"stagingPath", report.staging_path},
          {"state", NameOf(report.state)},
          {"attached", OrNull(report.attached)},
          {"inUse", report.in_use},
          {"targets", targets},
          {"problem", OrNull(report.problem)},
          {"lastError", OrNull(report.last_error)}};
}

}  // namespace csi_shim::cli
