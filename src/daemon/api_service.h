#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "node/driver_survey.h"
#include "reconcile/reconciler.h"

namespace grpc {
class Service;
}

namespace csi_shim {

struct ApiSources {
  ReconcileParts parts;
  std::function<std::optional<TimePoint>(const VolumeKey&)> next_attempt;
  std::function<std::vector<DriverReport>(const Call&)> drivers;
  std::stop_token stop;  // Ends the calls that wait.
};

// csishim.v1.Shim and gRPC's health service. Reflection is added to whichever server takes them.
class ApiServices {
 public:
  explicit ApiServices(ApiSources sources);
  ~ApiServices();

  std::vector<grpc::Service*> services() const { return {shim_.get(), health_.get()}; }

 private:
  std::unique_ptr<grpc::Service> health_;
  std::unique_ptr<grpc::Service> shim_;
};

}  // namespace csi_shim
