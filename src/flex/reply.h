// What a FlexVolume driver prints.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace csi_shim::flex {

// The defaults are kubelet's.
struct Capabilities {
  bool attach = true;
  bool fs_group = true;
  bool requires_fs_resize = true;
  bool supports_metrics = false;

  // Those that are on, as a driver spells them.
  std::vector<std::string> Names() const;
};

struct Reply {
  std::string status;
  std::string message;
  std::string device;
  bool attached = false;
  Capabilities capabilities;

  bool IsSuccess() const { return status == "Success"; }
  bool IsUnsupported() const { return status == "Not supported"; }
};

// Exactly one JSON object. The case of a key does not matter, and unknown keys are ignored. An
// error does not quote `text`.
Result<Reply> ParseReply(std::string_view text);

}  // namespace csi_shim::flex
