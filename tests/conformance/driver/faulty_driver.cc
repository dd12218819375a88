#include "conformance/driver/faulty_driver.h"

#include <stdexcept>

#include "conformance/driver/exchange.h"
#include "csi/socket_server.h"
#include "loop_driver/loop_driver.h"

namespace csi_shim::test {

struct Interception {
  AbsolutePath directory;
  Behaviour behaviour;
  LoopDriver correct{directory / "state"};
  Memory memory;

  template <typename Service>
  Service& Correct() {
    for (grpc::Service* service : correct.services()) {
      if (auto* found = dynamic_cast<Service*>(service)) return *found;
    }
    static Service unimplemented;
    return unimplemented;
  }
};

template <typename Service>
class Intercepted : public Service {
 public:
  explicit Intercepted(Interception& shared) : shared_(shared) {}

 protected:
  template <typename Request, typename Response>
  Status Pass(std::string_view name,
              Status (Service::*method)(grpc::ServerContext*, const Request*, Response*),
              grpc::ServerContext* context, Request request, Response* reply) {
    Exchange call{name,
                  *context,
                  request,
                  *reply,
                  [&] { return (shared_.Correct<Service>().*method)(context, &request, reply); },
                  shared_.Correct<v1::Node::Service>(),
                  shared_.Correct<v1::Controller::Service>(),
                  shared_.directory,
                  shared_.memory};
    return shared_.behaviour(call);
  }

 private:
  Interception& shared_;
};

#define INTERCEPT(Method)                                                         \
  Status Method(grpc::ServerContext* context, const v1::Method##Request* request, \
                v1::Method##Response* reply) override {                           \
    return Pass(#Method, &Service::Method, context, *request, reply);             \
  }

struct InterceptedIdentity final : Intercepted<v1::Identity::Service> {
  using Service = v1::Identity::Service;
  using Intercepted::Intercepted;
  INTERCEPT(GetPluginInfo)
  INTERCEPT(GetPluginCapabilities)
  INTERCEPT(Probe)
};

struct InterceptedController final : Intercepted<v1::Controller::Service> {
  using Service = v1::Controller::Service;
  using Intercepted::Intercepted;
  INTERCEPT(ControllerGetCapabilities)
  INTERCEPT(CreateVolume)
  INTERCEPT(DeleteVolume)
  INTERCEPT(ControllerPublishVolume)
  INTERCEPT(ControllerUnpublishVolume)
  INTERCEPT(ControllerExpandVolume)
  INTERCEPT(ListVolumes)
  INTERCEPT(ValidateVolumeCapabilities)
  INTERCEPT(ControllerGetVolume)
  INTERCEPT(ControllerModifyVolume)
  INTERCEPT(GetCapacity)
  INTERCEPT(CreateSnapshot)
  INTERCEPT(DeleteSnapshot)
  INTERCEPT(ListSnapshots)
  INTERCEPT(GetSnapshot)
};

struct InterceptedGroupController final : Intercepted<v1::GroupController::Service> {
  using Service = v1::GroupController::Service;
  using Intercepted::Intercepted;
  INTERCEPT(GroupControllerGetCapabilities)
  INTERCEPT(CreateVolumeGroupSnapshot)
  INTERCEPT(DeleteVolumeGroupSnapshot)
  INTERCEPT(GetVolumeGroupSnapshot)
};

struct InterceptedNode final : Intercepted<v1::Node::Service> {
  using Service = v1::Node::Service;
  using Intercepted::Intercepted;
  INTERCEPT(NodeGetCapabilities)
  INTERCEPT(NodeGetInfo)
  INTERCEPT(NodeStageVolume)
  INTERCEPT(NodeUnstageVolume)
  INTERCEPT(NodePublishVolume)
  INTERCEPT(NodeUnpublishVolume)
  INTERCEPT(NodeGetVolumeStats)
  INTERCEPT(NodeGetVolumeHealth)
  INTERCEPT(NodeExpandVolume)
};

struct FaultyDriver::Parts {
  Parts(const AbsolutePath& directory, Behaviour behaviour)
      : shared{directory, std::move(behaviour)} {}

  Interception shared;
  InterceptedIdentity identity{shared};
  InterceptedController controller{shared};
  InterceptedGroupController groups{shared};
  InterceptedNode node{shared};
  std::unique_ptr<SocketServer> server;
};

FaultyDriver::FaultyDriver(const AbsolutePath& directory, Behaviour behaviour)
    : parts_(std::make_unique<Parts>(directory, std::move(behaviour))) {
  auto server = SocketServer::Start(directory / "csi.sock", {&parts_->identity, &parts_->controller,
                                                             &parts_->groups, &parts_->node});
  if (!server) throw std::runtime_error(server.error().message);
  parts_->server = std::move(*server);
}

FaultyDriver::~FaultyDriver() = default;

}  // namespace csi_shim::test
