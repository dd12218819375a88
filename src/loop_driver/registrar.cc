#include "loop_driver/registrar.h"

#include "base/log.h"
#include "csi/socket_server.h"
#include "model/identity.h"
#include "registration.grpc.pb.h"

namespace csi_shim {
namespace {

class RegistrationService final : public pluginregistration::Registration::Service {
 public:
  explicit RegistrationService(AbsolutePath endpoint) : endpoint_(std::move(endpoint)) {}

  grpc::Status GetInfo(grpc::ServerContext*, const pluginregistration::InfoRequest*,
                       pluginregistration::PluginInfo* reply) override {
    reply->set_type("CSIPlugin");
    reply->set_name(std::string(kLoopDriverName));
    reply->set_endpoint(endpoint_.str());
    reply->add_supported_versions("1.0.0");
    return grpc::Status::OK;
  }

  // A refusal ends nothing: the agent tries again.
  grpc::Status NotifyRegistrationStatus(grpc::ServerContext*,
                                        const pluginregistration::RegistrationStatus* status,
                                        pluginregistration::RegistrationStatusResponse*) override {
    if (status->plugin_registered()) {
      Log(LogLevel::kInfo, "{} is registered", kLoopDriverName);
    } else {
      Log(LogLevel::kWarning, "registering {} failed: {}", kLoopDriverName, status->error());
    }
    return grpc::Status::OK;
  }

 private:
  AbsolutePath endpoint_;
};

}  // namespace

Registrar::Registrar() = default;
Registrar::~Registrar() = default;

Result<std::unique_ptr<Registrar>> Registrar::Start(const AbsolutePath& directory,
                                                    const AbsolutePath& endpoint) {
  std::unique_ptr<Registrar> self(new Registrar);
  self->service_ = std::make_unique<RegistrationService>(endpoint);
  const AbsolutePath socket = directory / fmt::format("{}-reg.sock", kLoopDriverName);
  self->server_ = CSI_TRY(SocketServer::Start(socket, {self->service_.get()}));
  return self;
}

}  // namespace csi_shim
