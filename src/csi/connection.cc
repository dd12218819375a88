#include "csi/connection.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "csi/generic_call.h"
#include "model/identity.h"
#include "os/system_clock.h"

namespace csi_shim {
namespace {

// That request has no fields, and its reply has the same numbers as ours.
bool SpeaksVersionZero(const std::shared_ptr<grpc::Channel>& channel, const Call& call) {
  csi::v1::GetPluginInfoResponse reply;
  return InvokeUnary(channel, "/csi.v0.Identity/GetPluginInfo", csi::v1::GetPluginInfoRequest(),
                     reply, call)
      .ok();
}

}  // namespace

Connection::Connection(std::optional<SocketFile> socket, std::shared_ptr<grpc::Channel> channel,
                       std::string endpoint, OnAborted on_aborted)
    : socket_(std::move(socket)),
      channel_(std::move(channel)),
      stubs_(csi::v1::Identity::NewStub(channel_), csi::v1::Node::NewStub(channel_),
             csi::v1::Controller::NewStub(channel_)),
      endpoint_(std::move(endpoint)),
      on_aborted_(on_aborted) {}

Result<void> Connection::Attempt(std::string_view method, const Call& call,
                                 const std::function<grpc::Status(grpc::ClientContext&)>& rpc) {
  ReportProgress(call, fmt::format("{} from {}", method, name_.empty() ? endpoint_ : name_));
  Call within_timeout = call;
  within_timeout.deadline = DeadlineOf(call);
  grpc::Status status = Invoke(within_timeout, rpc);
  const bool was_aborted = status.error_code() == grpc::ABORTED;
  constexpr Duration kLongestPause = std::chrono::seconds(1);
  for (Duration pause{20};
       status.error_code() == grpc::ABORTED && on_aborted_ == OnAborted::kWait &&
       SystemClock().Now() + pause < *within_timeout.deadline;
       pause = std::min(pause * 2, kLongestPause)) {
    SystemClock().Sleep(pause, call.stop);
    status = Invoke(within_timeout, rpc);
  }
  Log(LogLevel::kDebug, "{} {}: {}", endpoint_, method, NameOf(status.error_code()));
  if (status.ok()) return {};

  Error error = ToError(method, status, call);
  if (status.error_code() == grpc::UNAVAILABLE) {
    lost_ = true;
    if (socket_)
      error.message = ReplaceAll(error.message, socket_->Address(), socket_->path().str());
  }
  // The call that was in the way may have been an earlier one of ours, and may have acted.
  return was_aborted ? error.As(ErrorCode::kRetry) : error;
}

Result<void> Connection::LearnName(const Call& call) {
  const auto info =
      Send(CSI_METHOD(Identity, GetPluginInfo), csi::v1::GetPluginInfoRequest(), call);
  if (!info && info.error().grpc_status == grpc::UNIMPLEMENTED &&
      SpeaksVersionZero(channel_, call)) {
    return Failed("the driver at {} speaks a CSI before 1.0, which is another protocol", endpoint_)
        .WithHint("upgrade the driver");
  }
  if (!info) return info.error().While(fmt::format("asking {} for its name", endpoint_));
  if (!CheckDriverName(info->name()) || IsFlexDriver(info->name())) {
    return Failed("the driver at {} calls itself {}, which is no valid name", endpoint_,
                  Quoted(info->name()));
  }
  name_ = info->name();
  return {};
}

Result<bool> Connection::IsReady(const Call& call) {
  const auto reply = CSI_TRY(Send(CSI_METHOD(Identity, Probe), csi::v1::ProbeRequest(), call));
  return !reply.has_ready() || reply.ready().value();
}

Result<void> Connection::AwaitReady(const Call& call) {
  constexpr Duration kPause{200};
  constexpr Duration kLongestProbe = std::chrono::seconds(2);
  const TimePoint deadline = DeadlineOf(call);
  CSI_TRY(has_started_.Get(call, [&]() -> Result<bool> {
    // A Probe that fails is passed over: many check what no mount needs, such as a cloud's API.
    while (true) {
      if (const auto ready = IsReady(AtMost(call, kLongestProbe)); !ready || *ready) return true;
      if (on_aborted_ == OnAborted::kReturn || call.stop.stop_requested() ||
          SystemClock().Now() + kPause >= deadline) {
        return Retry("the driver at {} says that it is not ready", endpoint_)
            .WithHint("it is still starting; see its log");
      }
      ReportProgress(call, fmt::format("{} to become ready", name_));
      SystemClock().Sleep(kPause, call.stop);
    }
  }));
  return {};
}

Result<Connection::NodeCapabilities> Connection::OfNode(const Call& call) {
  return of_node_.Get(call, [&]() -> Result<NodeCapabilities> {
    const auto reply =
        Send(CSI_METHOD(Node, NodeGetCapabilities), csi::v1::NodeGetCapabilitiesRequest(), call);
    // Taking a missing Node service for one that does not stage would let an unstage skip its call.
    if (!reply) return reply.error().As(ErrorCode::kRetry);
    NodeCapabilities found;
    for (const auto& capability : reply->capabilities()) found.insert(capability.rpc().type());
    return found;
  });
}

Result<Connection::ControllerCapabilities> Connection::OfController(const Call& call) {
  return of_controller_.Get(call, [&]() -> Result<ControllerCapabilities> {
    const auto plugin = CSI_TRY(Send(CSI_METHOD(Identity, GetPluginCapabilities),
                                     csi::v1::GetPluginCapabilitiesRequest(), call));
    using Capability = csi::v1::PluginCapability;
    std::set<Capability::Service::Type> services;
    std::set<Capability::VolumeExpansion::Type> expansions;
    for (const Capability& capability : plugin.capabilities()) {
      services.insert(capability.service().type());
      expansions.insert(capability.volume_expansion().type());
    }
    if (!services.contains(Capability::Service::CONTROLLER_SERVICE)) return std::nullopt;
    // That describes the driver as a whole. This socket may still serve the node alone.
    const auto reply = Send(CSI_METHOD(Controller, ControllerGetCapabilities),
                            csi::v1::ControllerGetCapabilitiesRequest(), call);
    if (!reply && reply.error().grpc_status == grpc::UNIMPLEMENTED) return std::nullopt;
    if (!reply) return reply.error();
    Controller found;
    for (const auto& capability : reply->capabilities())
      found.calls.insert(capability.rpc().type());
    found.traits.has_topology =
        services.contains(Capability::Service::VOLUME_ACCESSIBILITY_CONSTRAINTS);
    found.traits.expands_only_offline =
        found.calls.contains(csi::v1::ControllerServiceCapability::RPC::EXPAND_VOLUME) &&
        expansions.contains(Capability::VolumeExpansion::OFFLINE) &&
        !expansions.contains(Capability::VolumeExpansion::ONLINE);
    return found;
  });
}

Result<NodeInfo> Connection::ThisNode(const Call& call) {
  return node_info_.Get(call, [&]() -> Result<NodeInfo> {
    const auto reply =
        CSI_TRY(Send(CSI_METHOD(Node, NodeGetInfo), csi::v1::NodeGetInfoRequest(), call));
    if (reply.node_id().empty()) return Failed("NodeGetInfo: the driver gave an empty node id");
    const auto& segments = reply.accessible_topology().segments();
    return NodeInfo{
        reply.node_id(), reply.max_volumes_per_node(), {segments.begin(), segments.end()}};
  });
}

}  // namespace csi_shim
