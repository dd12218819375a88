#include "fakes/driver_services.h"

#include <utility>

#include "csi.grpc.pb.h"
#include "csi/socket_server.h"
#include "registration.grpc.pb.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

namespace v1 = csi::v1;
using grpc::ServerContext;
using grpc::Status;

StringMap Copy(const google::protobuf::Map<std::string, std::string>& map) {
  return {map.begin(), map.end()};
}

void ReadCapability(const v1::VolumeCapability& capability, DriverCall& call) {
  call.block = capability.has_block();
  call.fs_type = capability.mount().fs_type();
  call.mount_flags = {capability.mount().mount_flags().begin(),
                      capability.mount().mount_flags().end()};
  call.mount_group = capability.mount().volume_mount_group();
  call.access_mode = static_cast<AccessMode>(capability.access_mode().mode());
}

// CSI gives a field the same name in every request that has it.
DriverCall ToCall(Rpc rpc, const auto& in) {
  DriverCall call = {.rpc = rpc};
  if constexpr (requires { in.name(); }) call.volume = in.name();
  if constexpr (requires { in.volume_id(); }) call.volume = in.volume_id();
  if constexpr (requires { in.snapshot_id(); }) call.volume = in.snapshot_id();
  if constexpr (requires { in.source_volume_id(); }) call.source = in.source_volume_id();
  if constexpr (requires { in.volume_content_source(); }) {
    call.source = in.volume_content_source().volume().volume_id() +
                  in.volume_content_source().snapshot().snapshot_id();
  }
  if constexpr (requires { in.node_id(); }) call.node_id = in.node_id();
  if constexpr (requires { in.staging_target_path(); }) {
    call.staging_path = in.staging_target_path();
  }
  if constexpr (requires { in.target_path(); }) call.target_path = in.target_path();
  if constexpr (requires { in.volume_path(); }) call.target_path = in.volume_path();
  if constexpr (requires { in.volume_capability(); }) ReadCapability(in.volume_capability(), call);
  if constexpr (requires { in.volume_capabilities(); }) {
    for (const auto& capability : in.volume_capabilities()) ReadCapability(capability, call);
  }
  if constexpr (requires { in.readonly(); }) call.read_only = in.readonly();
  if constexpr (requires { in.volume_context(); }) call.context = Copy(in.volume_context());
  if constexpr (requires { in.publish_context(); }) {
    call.publish_context = Copy(in.publish_context());
  }
  if constexpr (requires { in.secrets(); }) call.secrets = Copy(in.secrets());
  if constexpr (requires { in.parameters(); }) call.parameters = Copy(in.parameters());
  if constexpr (requires { in.capacity_range(); }) {
    call.bytes = in.capacity_range().required_bytes();
  }
  if constexpr (requires { in.accessibility_requirements(); }) {
    const auto& asked = in.accessibility_requirements();
    if (asked.requisite_size() > 0) call.requisite = Copy(asked.requisite(0).segments());
    if (asked.preferred_size() > 0) call.preferred = Copy(asked.preferred(0).segments());
  }
  return call;
}

// How the services reach their driver.
struct Backend {
  const ScriptedDriver& driver;
  std::function<Reply(const DriverCall&, const std::function<bool()>&)> answer;

  Status Serve(Rpc rpc, ServerContext* context, const auto* request) const {
    const Reply reply = answer(ToCall(rpc, *request), [&] { return context->IsCancelled(); });
    return {static_cast<grpc::StatusCode>(reply.code), reply.message};
  }
};

// No field can have the number 0.
void Garble(google::protobuf::Message& reply) {
  reply.GetReflection()->MutableUnknownFields(&reply)->AddFixed32(0, 1);
}

// Overrides a method. What follows fills `reply`, which counts only if the script answers OK.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SCRIPTED(method, rpc, ...)                                          \
  Status method(ServerContext* context, const v1::method##Request* request, \
                v1::method##Response* reply) override {                     \
    Status status = backend_.Serve(Rpc::rpc, context, request);             \
    __VA_ARGS__;                                                            \
    if (backend_.driver.setup().garbled == Rpc::rpc) Garble(*reply);        \
    return status;                                                          \
  }
// NOLINTEND(bugprone-macro-parentheses)

class IdentityService final : public v1::Identity::Service {
 public:
  explicit IdentityService(const Backend& backend) : backend_(backend) {}

  SCRIPTED(GetPluginInfo, kPluginInfo, reply->set_name(backend_.driver.name()))
  SCRIPTED(GetPluginCapabilities, kPluginCapabilities, ListCapabilities(*reply))
  SCRIPTED(Probe, kProbe,
           reply->mutable_ready()->set_value(std::cmp_greater(
               backend_.driver.Count(Rpc::kProbe), backend_.driver.setup().probes_until_ready)))

 private:
  void ListCapabilities(v1::GetPluginCapabilitiesResponse& reply) const {
    const DriverSetup& setup = backend_.driver.setup();
    if (!setup.has_controller) return;
    if (!setup.topology.empty()) {
      reply.add_capabilities()->mutable_service()->set_type(
          v1::PluginCapability::Service::VOLUME_ACCESSIBILITY_CONSTRAINTS);
    }
    if (setup.expands_only_offline) {
      reply.add_capabilities()->mutable_volume_expansion()->set_type(
          v1::PluginCapability::VolumeExpansion::OFFLINE);
    }
    reply.add_capabilities()->mutable_service()->set_type(
        v1::PluginCapability::Service::CONTROLLER_SERVICE);
  }

  const Backend& backend_;
};

class NodeService final : public v1::Node::Service {
 public:
  explicit NodeService(const Backend& backend)
      : backend_(backend), setup_(backend.driver.setup()) {}

  SCRIPTED(NodeStageVolume, kStage, {})
  SCRIPTED(NodeUnstageVolume, kUnstage, {})
  SCRIPTED(NodePublishVolume, kPublish, {})
  SCRIPTED(NodeUnpublishVolume, kUnpublish, {})
  SCRIPTED(NodeExpandVolume, kNodeExpand, {})
  SCRIPTED(NodeGetVolumeStats, kStats, Measure(*reply))
  SCRIPTED(NodeGetVolumeHealth, kHealth, Diagnose(*reply))
  SCRIPTED(NodeGetCapabilities, kNodeCapabilities, ListCapabilities(*reply))
  SCRIPTED(NodeGetInfo, kNodeInfo, Introduce(*reply))

 private:
  void Measure(v1::NodeGetVolumeStatsResponse& reply) const {
    v1::VolumeUsage* usage = reply.add_usage();
    usage->set_unit(v1::VolumeUsage::BYTES);
    usage->set_total(1000);
    usage->set_used(300);
    usage->set_available(700);
    if (setup_.has_health_call) return;
    reply.mutable_volume_condition()->set_abnormal(!setup_.ailment.empty());
    reply.mutable_volume_condition()->set_message(setup_.ailment);
  }

  void Diagnose(v1::NodeGetVolumeHealthResponse& reply) const {
    if (setup_.ailment.empty()) return;
    auto* entry = reply.mutable_volume_health()->add_health_statuses();
    entry->set_status(static_cast<v1::VolumeHealthErrorType>(setup_.health_status));
    entry->set_message(setup_.ailment);
  }

  void ListCapabilities(v1::NodeGetCapabilitiesResponse& reply) const {
    using Type = v1::NodeServiceCapability::RPC;
    const auto add = [&](bool has, Type::Type type) {
      if (has) reply.add_capabilities()->mutable_rpc()->set_type(type);
    };
    add(setup_.stages, Type::STAGE_UNSTAGE_VOLUME);
    add(setup_.reports_stats, Type::GET_VOLUME_STATS);
    add(setup_.reports_stats && !setup_.has_health_call, Type::VOLUME_CONDITION);
    add(setup_.has_health_call, Type::GET_VOLUME_HEALTH);
    add(setup_.expands, Type::EXPAND_VOLUME);
    add(setup_.has_multi_writer, Type::SINGLE_NODE_MULTI_WRITER);
    add(setup_.applies_group, Type::VOLUME_MOUNT_GROUP);
  }

  void Introduce(v1::NodeGetInfoResponse& reply) const {
    reply.set_node_id(setup_.node_id);
    reply.set_max_volumes_per_node(setup_.max_volumes);
    reply.mutable_accessible_topology()->mutable_segments()->insert(setup_.topology.begin(),
                                                                    setup_.topology.end());
  }

  const Backend& backend_;
  const DriverSetup& setup_;
};

class ControllerService final : public v1::Controller::Service {
 public:
  explicit ControllerService(const Backend& backend)
      : backend_(backend), setup_(backend.driver.setup()) {}

  SCRIPTED(CreateVolume, kCreate, DescribeNew(*request, *reply->mutable_volume()))
  SCRIPTED(DeleteVolume, kDelete, {})
  SCRIPTED(CreateSnapshot, kSnapshot, DescribeSnapshot(*request, *reply->mutable_snapshot()))
  SCRIPTED(DeleteSnapshot, kDeleteSnapshot, {})
  SCRIPTED(ControllerPublishVolume, kAttach,
           reply->mutable_publish_context()->insert(setup_.publish_context.begin(),
                                                    setup_.publish_context.end()))
  SCRIPTED(ControllerUnpublishVolume, kDetach, {})
  SCRIPTED(ControllerExpandVolume, kControllerExpand,
           reply->set_node_expansion_required(setup_.asks_for_node_expansion))
  SCRIPTED(ControllerGetCapabilities, kControllerCapabilities, ListCapabilities(*reply))
  SCRIPTED(ListVolumes, kListVolumes, ListPage(*request, *reply))
  SCRIPTED(ControllerGetVolume, kGetVolume,
           DescribeVolume(request->volume_id(), backend_.driver.IsAttached(request->volume_id()),
                          *reply))

 private:
  void DescribeNew(const v1::CreateVolumeRequest& request, v1::Volume& volume) const {
    volume.set_volume_id(setup_.handle_prefix + request.name());
    *volume.mutable_accessible_topology() = request.accessibility_requirements().preferred();
    volume.set_capacity_bytes(request.capacity_range().required_bytes());
    volume.mutable_volume_context()->insert(setup_.volume_context.begin(),
                                            setup_.volume_context.end());
    if (request.has_volume_content_source())
      *volume.mutable_content_source() = request.volume_content_source();
  }

  void DescribeSnapshot(const v1::CreateSnapshotRequest& request, v1::Snapshot& snapshot) const {
    snapshot.set_snapshot_id(setup_.handle_prefix + request.name());
    snapshot.set_source_volume_id(request.source_volume_id());
    snapshot.set_ready_to_use(
        std::cmp_greater(backend_.driver.Count(Rpc::kSnapshot), setup_.snapshot_calls_until_ready));
  }

  void DescribeVolume(const std::string& handle, bool attached, auto& entry) const {
    entry.mutable_volume()->set_volume_id(handle);
    auto* status = entry.mutable_status();
    if (attached && setup_.lists_published_nodes) status->add_published_node_ids(setup_.node_id);
  }

  // A token is the handle that its page starts with.
  void ListPage(const v1::ListVolumesRequest& request, v1::ListVolumesResponse& reply) const {
    const int size = request.max_entries() > 0
                         ? std::min(request.max_entries(), setup_.largest_page)
                         : setup_.largest_page;
    const auto volumes = backend_.driver.Attachments();
    auto volume = volumes.lower_bound(request.starting_token());
    for (; volume != volumes.end() && reply.entries_size() < size; ++volume) {
      DescribeVolume(volume->first, volume->second, *reply.add_entries());
    }
    if (volume != volumes.end()) reply.set_next_token(volume->first);
  }

  void ListCapabilities(v1::ControllerGetCapabilitiesResponse& reply) const {
    using Type = v1::ControllerServiceCapability::RPC;
    const auto add = [&](bool has, Type::Type type) {
      if (has) reply.add_capabilities()->mutable_rpc()->set_type(type);
    };
    add(true, Type::CREATE_DELETE_VOLUME);
    add(setup_.copies, Type::CREATE_DELETE_SNAPSHOT);
    add(setup_.copies, Type::CLONE_VOLUME);
    add(setup_.attaches, Type::PUBLISH_UNPUBLISH_VOLUME);
    add(setup_.attaches_read_only, Type::PUBLISH_READONLY);
    add(setup_.lists_volumes, Type::LIST_VOLUMES);
    add(setup_.gets_volumes, Type::GET_VOLUME);
    add(setup_.lists_published_nodes, Type::LIST_VOLUMES_PUBLISHED_NODES);
    add(setup_.controller_has_multi_writer, Type::SINGLE_NODE_MULTI_WRITER);
    add(setup_.expands, Type::EXPAND_VOLUME);
  }

  const Backend& backend_;
  const DriverSetup& setup_;
};

class RegistrationService final : public pluginregistration::Registration::Service {
 public:
  RegistrationService(const ScriptedDriver& driver, std::atomic<bool>& registered)
      : driver_(driver), registered_(registered) {}

  Status GetInfo(ServerContext*, const pluginregistration::InfoRequest*,
                 pluginregistration::PluginInfo* reply) override {
    reply->set_type("CSIPlugin");
    reply->set_name(driver_.name());
    reply->set_endpoint(driver_.socket().str());
    reply->add_supported_versions("1.0.0");
    return Status::OK;
  }

  Status NotifyRegistrationStatus(ServerContext*,
                                  const pluginregistration::RegistrationStatus* status,
                                  pluginregistration::RegistrationStatusResponse*) override {
    registered_ = status->plugin_registered();
    return Status::OK;
  }

 private:
  const ScriptedDriver& driver_;
  std::atomic<bool>& registered_;
};

}  // namespace

struct DriverServer::Services {
  explicit Services(ScriptedDriver& driver)
      : backend{driver, std::bind_front(&ScriptedDriver::Answer, &driver)},
        registration(driver, driver.registered_) {}

  Backend backend;
  IdentityService identity{backend};
  NodeService node{backend};
  ControllerService controller{backend};
  RegistrationService registration;
  std::unique_ptr<SocketServer> server;
  std::unique_ptr<SocketServer> registrar;
};

DriverServer::DriverServer(ScriptedDriver& driver) : services_(std::make_unique<Services>(driver)) {
  std::vector<grpc::Service*> served = {&services_->identity};
  if (driver.setup().has_node) served.push_back(&services_->node);
  if (driver.setup().has_controller) served.push_back(&services_->controller);
  services_->server = Must(SocketServer::Start(driver.socket(), served));
}

DriverServer::~DriverServer() = default;

void DriverServer::Register(const AbsolutePath& directory) {
  const AbsolutePath socket = directory / (services_->backend.driver.name() + "-reg.sock");
  services_->registrar = Must(SocketServer::Start(socket, {&services_->registration}));
}

}  // namespace csi_shim::test
