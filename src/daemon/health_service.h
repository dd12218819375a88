#pragma once

#include <memory>
#include <stop_token>

namespace grpc {
class Service;
}  // namespace grpc

namespace csi_shim {

// gRPC's health protocol. The library's own service of it starts threads that poll for as long as
// the process lives, which is a fifth of what an idle daemon costs. `stop` ends every Watch.
std::unique_ptr<grpc::Service> MakeHealthService(std::stop_token stop);

}  // namespace csi_shim
