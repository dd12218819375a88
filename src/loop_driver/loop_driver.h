#pragma once

#include <memory>
#include <vector>

#include "base/path.h"

namespace grpc {
class Service;
}

namespace csi_shim {

// The built-in CSI driver, loop.csi-shim. It keeps nothing in memory, so any number of processes
// may host one state directory at once.
class LoopDriver {
 public:
  // Touches no file. The directory is made by the first CreateVolume.
  explicit LoopDriver(AbsolutePath state_directory);
  ~LoopDriver();

  // Identity, Controller and Node, for one server, which this object must outlive.
  std::vector<grpc::Service*> services();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace csi_shim
