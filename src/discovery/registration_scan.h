// Finding drivers by their registration sockets, without registering them.
#pragma once

#include <string>
#include <vector>

#include "base/path.h"
#include "csi_shim/call.h"

namespace csi_shim {

struct Registration {
  std::string name;
  AbsolutePath endpoint;  // The driver's own socket.
  AbsolutePath socket;    // The registrar's.

  friend bool operator==(const Registration&, const Registration&) = default;
};

// The CSI plugins that answer in `directory`, newest first. It calls GetInfo only and writes
// nothing, so a kubelet on the same directory is not disturbed. Sockets are asked side by side and
// have one second to answer. A missing directory is empty.
std::vector<Registration> ScanRegistrations(const AbsolutePath& directory, const Call& call);

}  // namespace csi_shim
