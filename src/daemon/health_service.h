#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "base/time.h"

namespace grpc {
class Service;
}

namespace csi_shim {

// A blocking handler learns that its caller has gone only by asking.
inline constexpr Duration kCallerCheckPeriod = std::chrono::seconds(1);

// gRPC's standard health service, for a server whose one service is `served`. `stop` ends watches.
std::unique_ptr<grpc::Service> NewHealthService(std::string served, std::stop_token stop);

}  // namespace csi_shim
