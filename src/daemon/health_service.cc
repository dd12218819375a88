#include "daemon/health_service.h"

#include "health.grpc.pb.h"
#include "os/system_clock.h"

namespace csi_shim {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// The socket appears only once the state is recovered, so to answer is to be serving.
class HealthService final : public grpc::health::v1::Health::Service {
 public:
  HealthService(std::string served, std::stop_token stop)
      : served_(std::move(served)), stop_(std::move(stop)) {}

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
    if (!writer->Write(response)) return grpc::Status::CANCELLED;
    while (!context->IsCancelled() && !stop_.stop_requested()) {
      SystemClock().Sleep(kCallerCheckPeriod, stop_);
    }
    return {grpc::UNAVAILABLE, "it is stopping"};
  }

 private:
  bool IsServed(const HealthCheckRequest& request) const {
    return request.service().empty() || request.service() == served_;
  }

  std::string served_;
  std::stop_token stop_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewHealthService(std::string served, std::stop_token stop) {
  return std::make_unique<HealthService>(std::move(served), std::move(stop));
}

}  // namespace csi_shim
