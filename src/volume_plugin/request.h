#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace csi_shim::plugin {

// The body of any request. What it lacks stays empty.
struct PluginRequest {
  std::string name;
  std::string id;
  StringMap options;
};

Result<PluginRequest> ParseRequest(std::string_view body);

}  // namespace csi_shim::plugin
