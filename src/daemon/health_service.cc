#include "daemon/health_service.h"

#include "csishim.grpc.pb.h"
#include "daemon/api_messages.h"
#include "daemon/api_service.h"
#include "health.grpc.pb.h"
#include "os/system_clock.h"

namespace csi_shim {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

class HealthService final : public grpc::health::v1::Health::Service {
 public:
  explicit HealthService(std::stop_token stop) : stop_(std::move(stop)) {}

  grpc::Status Check(grpc::ServerContext* /*context*/, const HealthCheckRequest* request,
                     HealthCheckResponse* response) override {
    if (!IsServed(*request)) return {grpc::NOT_FOUND, "there is no such service"};
    response->set_status(HealthCheckResponse::SERVING);
    return grpc::Status::OK;
  }

  grpc::Status Watch(grpc::ServerContext* context, const HealthCheckRequest* request,
                     grpc::ServerWriter<HealthCheckResponse>* writer) override {
    HealthCheckResponse response;
    response.set_status(IsServed(*request) ? HealthCheckResponse::SERVING
                                           : HealthCheckResponse::SERVICE_UNKNOWN);
    writer->Write(response);
    while (!context->IsCancelled() && !stop_.stop_requested()) {
      SystemClock().Sleep(kCallerCheckPeriod, stop_);
    }
    return {grpc::UNAVAILABLE, "it is stopping"};
  }

 private:
  static bool IsServed(const HealthCheckRequest& request) {
    return request.service().empty() || request.service() == api::Shim::service_full_name();
  }

  std::stop_token stop_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeHealthService(std::stop_token stop) {
  return std::make_unique<HealthService>(std::move(stop));
}

}  // namespace csi_shim
