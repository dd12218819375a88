// What the adapters of one CSI socket share. For this folder's .cc files only.
#pragma once

#include <atomic>
#include <optional>
#include <set>

#include "base/shared_fetch.h"
#include "csi.grpc.pb.h"
#include "csi/channel.h"
#include "csi/plugin.h"

namespace csi_shim {

class Connection {
 public:
  using NodeCapabilities = std::set<csi::v1::NodeServiceCapability::RPC::Type>;
  struct Controller {
    std::set<csi::v1::ControllerServiceCapability::RPC::Type> calls;
    ControllerTraits traits;
  };
  using ControllerCapabilities = std::optional<Controller>;  // Unset when the socket has none.

  Connection(std::optional<SocketFile> socket, std::shared_ptr<grpc::Channel> channel,
             std::string endpoint, OnAborted on_aborted);

  // Call it once, before sharing the connection.
  Result<void> LearnName(const Call& call);

  const std::string& name() const { return name_; }
  const std::string& endpoint() const { return endpoint_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  bool IsUsable() const { return !lost_ && (!socket_ || socket_->IsCurrent()); }

  Result<bool> IsReady(const Call& call);
  // Waits while the driver says that it is still starting, unless we never wait for it.
  Result<void> AwaitReady(const Call& call);

  Result<NodeCapabilities> OfNode(const Call& call);
  Result<ControllerCapabilities> OfController(const Call& call);
  Result<NodeInfo> ThisNode(const Call& call);

  template <typename Stub, typename Request, typename Response>
  Result<Response> Send(std::string_view method,
                        grpc::Status (Stub::*rpc)(grpc::ClientContext*, const Request&, Response*),
                        const Request& request, const Call& call) {
    Stub& stub = *std::get<std::unique_ptr<Stub>>(stubs_);
    Response response;
    CSI_TRY(Attempt(method, call, [&](grpc::ClientContext& context) {
      return (stub.*rpc)(&context, request, &response);
    }));
    return response;
  }

 private:
  Result<void> Attempt(std::string_view method, const Call& call,
                       const std::function<grpc::Status(grpc::ClientContext&)>& rpc);

  std::optional<SocketFile> socket_;
  std::shared_ptr<grpc::Channel> channel_;
  std::tuple<std::unique_ptr<csi::v1::Identity::Stub>, std::unique_ptr<csi::v1::Node::Stub>,
             std::unique_ptr<csi::v1::Controller::Stub>>
      stubs_;
  std::string endpoint_;
  std::string name_;
  OnAborted on_aborted_;
  std::atomic<bool> lost_ = false;
  SharedFetch<bool> has_started_;
  SharedFetch<NodeCapabilities> of_node_;
  SharedFetch<ControllerCapabilities> of_controller_;
  SharedFetch<NodeInfo> node_info_;
};

// A method's name and its stub, as Connection::Send takes them.
#define CSI_METHOD(service, method) #method, &csi::v1::service::Stub::method

}  // namespace csi_shim
