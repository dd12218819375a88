#pragma once

#include <memory>
#include <mutex>

#include "loop_driver/loop_driver.h"

namespace grpc {
class Channel;
class Server;
}  // namespace grpc

namespace csi_shim::cli {

// The built-in driver inside this process. It is reached through gRPC like any other, but with no
// socket, and starts only when it is first needed. Thread-safe.
class HostedLoopDriver {
 public:
  HostedLoopDriver();
  ~HostedLoopDriver();

  // Every call names the same directory.
  std::shared_ptr<grpc::Channel> Connect(const AbsolutePath& state_directory);

 private:
  std::once_flag started_;
  std::unique_ptr<LoopDriver> driver_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace csi_shim::cli
