#include "cli/hosted_loop_driver.h"

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

namespace csi_shim::cli {

HostedLoopDriver::HostedLoopDriver() = default;

HostedLoopDriver::~HostedLoopDriver() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
}

std::shared_ptr<grpc::Channel> HostedLoopDriver::Connect(const AbsolutePath& state_directory) {
  std::call_once(started_, [&] {
    driver_ = std::make_unique<LoopDriver>(state_directory);
    grpc::ServerBuilder builder;
    for (grpc::Service* service : driver_->services()) builder.RegisterService(service);
    server_ = builder.BuildAndStart();
  });
  return server_->InProcessChannel({});
}

}  // namespace csi_shim::cli
