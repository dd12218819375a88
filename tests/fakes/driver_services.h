#pragma once

#include <memory>

#include "fakes/scripted_driver.h"

namespace csi_shim::test {

// The gRPC side of a ScriptedDriver, which serves for as long as it lives.
class DriverServer {
 public:
  explicit DriverServer(ScriptedDriver& driver);
  ~DriverServer();

  void Register(const AbsolutePath& directory);

 private:
  struct Services;
  std::unique_ptr<Services> services_;
};

}  // namespace csi_shim::test
