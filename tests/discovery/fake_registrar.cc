#include "discovery/fake_registrar.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "csi/socket_server.h"
#include "registration.grpc.pb.h"
#include "support/expect.h"

namespace csi_shim::test {

PluginInfo CsiPlugin(const std::string& name, const std::string& endpoint) {
  return {"CSIPlugin", name, endpoint, {"1.0.0"}};
}

class FakeRegistrar::Service final : public pluginregistration::Registration::Service {
 public:
  Service(FakeRegistrar& owner, PluginInfo info) : owner_(owner), info_(std::move(info)) {}

  grpc::Status GetInfo(grpc::ServerContext*, const pluginregistration::InfoRequest*,
                       pluginregistration::PluginInfo* reply) override {
    ++owner_.questions_;
    reply->set_type(info_.type);
    reply->set_name(info_.name);
    reply->set_endpoint(info_.endpoint);
    for (const auto& version : info_.supported_versions) reply->add_supported_versions(version);
    return grpc::Status::OK;
  }

  grpc::Status NotifyRegistrationStatus(grpc::ServerContext*,
                                        const pluginregistration::RegistrationStatus* status,
                                        pluginregistration::RegistrationStatusResponse*) override {
    const std::lock_guard lock(owner_.mutex_);
    owner_.verdicts_.push_back(status->plugin_registered() ? "registered" : status->error());
    return grpc::Status::OK;
  }

 private:
  FakeRegistrar& owner_;
  PluginInfo info_;
};

FakeRegistrar::FakeRegistrar(const AbsolutePath& socket, const PluginInfo& info)
    : service_(std::make_unique<Service>(*this, info)),
      server_(Must(SocketServer::Start(socket, {service_.get()}))) {}

FakeRegistrar::~FakeRegistrar() = default;

std::vector<std::string> FakeRegistrar::verdicts() const {
  const std::lock_guard lock(mutex_);
  return verdicts_;
}

UniqueFd BindSocket(const AbsolutePath& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.str().copy(address.sun_path, sizeof address.sun_path - 1);
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    Must<void>(OsError("binding", path.str()));
  }
  return fd;
}

UniqueFd HungSocket(const AbsolutePath& path) {
  UniqueFd fd = BindSocket(path);
  if (listen(fd.get(), SOMAXCONN) != 0) Must<void>(OsError("listening on", path.str()));
  return fd;
}

}  // namespace csi_shim::test
