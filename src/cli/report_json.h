#pragma once

#include "cli/json.h"
#include "reconcile/volume_report.h"

namespace csi_shim::cli {

// A volume, as list, inspect and watch all give it.
Json ReportJson(const VolumeReport& report);

}  // namespace csi_shim::cli
