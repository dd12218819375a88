#include "loop_driver/loop_driver.h"

#include "base/version.h"
#include "csi.grpc.pb.h"
#include "loop_driver/controller_service.h"
#include "loop_driver/node_service.h"
#include "loop_driver/volume_store.h"
#include "model/identity.h"
#include "os/kernel_mounts.h"

namespace csi_shim {
namespace loop {

class IdentityService final : public v1::Identity::Service {
  grpc::Status GetPluginInfo(grpc::ServerContext*, const v1::GetPluginInfoRequest*,
                             v1::GetPluginInfoResponse* reply) override {
    reply->set_name(std::string(kLoopDriverName));
    reply->set_vendor_version(std::string(Version()));
    return grpc::Status::OK;
  }

  grpc::Status GetPluginCapabilities(grpc::ServerContext*, const v1::GetPluginCapabilitiesRequest*,
                                     v1::GetPluginCapabilitiesResponse* reply) override {
    reply->add_capabilities()->mutable_service()->set_type(
        v1::PluginCapability::Service::CONTROLLER_SERVICE);
    reply->add_capabilities()->mutable_volume_expansion()->set_type(
        v1::PluginCapability::VolumeExpansion::ONLINE);
    return grpc::Status::OK;
  }

  grpc::Status Probe(grpc::ServerContext*, const v1::ProbeRequest*,
                     v1::ProbeResponse* reply) override {
    reply->mutable_ready()->set_value(true);
    return grpc::Status::OK;
  }
};

}  // namespace loop

struct LoopDriver::Parts {
  explicit Parts(AbsolutePath state_directory) : store(std::move(state_directory)) {}

  loop::VolumeStore store;
  KernelMounts mounts;
  loop::IdentityService identity;
  loop::ControllerService controller{store, mounts};
  loop::NodeService node{store, mounts};
};

LoopDriver::LoopDriver(AbsolutePath state_directory)
    : parts_(std::make_unique<Parts>(std::move(state_directory))) {}

LoopDriver::~LoopDriver() = default;

std::vector<grpc::Service*> LoopDriver::services() {
  return {&parts_->identity, &parts_->controller, &parts_->node};
}

}  // namespace csi_shim
