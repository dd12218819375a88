#include "daemon/api_client.h"

#include "csi/channel.h"
#include "csishim.grpc.pb.h"
#include "daemon/api_messages.h"

namespace csi_shim {

struct ApiClient::Link {
  SocketFile socket;
  std::unique_ptr<api::Shim::Stub> stub;

  template <typename Request, typename Response>
  Result<Response> Ask(grpc::Status (api::Shim::Stub::*rpc)(grpc::ClientContext*, const Request&,
                                                            Response*),
                       const Request& request, const Call& call) const {
    Response response;
    Result<void> answered;
    Invoke(call, [&](grpc::ClientContext& context) {
      grpc::Status status = ((*stub).*rpc)(&context, request, &response);
      answered = FromStatus(context, status);
      return status;
    });
    CSI_TRY(answered);
    return response;
  }

  template <typename Request>
  Result<std::vector<PendingChange>> Change(
      grpc::Status (api::Shim::Stub::*rpc)(grpc::ClientContext*, const Request&,
                                           api::ChangeResponse*),
      Request& request, const std::string& owner, Duration wait, Call call) const {
    request.set_owner(owner);
    request.set_wait_millis(wait.count());
    call.timeout += wait;
    const api::ChangeResponse response = CSI_TRY(Ask(rpc, request, call));
    std::vector<PendingChange> pending;
    pending.reserve(response.pending_size());
    for (const auto& entry : response.pending()) {
      pending.push_back({entry.target(), entry.withdrawn(), entry.reason()});
    }
    return pending;
  }
};

Result<ApiClient> ApiClient::Connect(const Layout& layout) {
  auto socket = SocketFile::Open(layout.ApiSocket());
  if (const Result<void> listening = socket ? socket->CheckListening() : socket.error();
      !listening) {
    const Error error =
        listening.error().While(fmt::format("no daemon answers on {}", layout.root()));
    return error.hint.empty() ? error.WithHint("start one", {.operation = "serve"}) : error;
  }
  auto stub = api::Shim::NewStub(Dial(*socket));
  return ApiClient(std::make_shared<Link>(Link{std::move(*socket), std::move(stub)}));
}

Result<std::vector<PendingChange>> ApiClient::Mount(const DesiredMount& mount, Duration wait,
                                                    const Call& call) const {
  api::MountRequest request;
  ToMessage(mount, *request.mutable_mount());
  return link_->Change(&api::Shim::Stub::Mount, request, mount.owner, wait, call);
}

Result<std::vector<PendingChange>> ApiClient::Unmount(const std::string& owner,
                                                      const AbsolutePath& target, Duration wait,
                                                      const Call& call) const {
  api::UnmountRequest request;
  request.set_target(target.str());
  return link_->Change(&api::Shim::Stub::Unmount, request, owner, wait, call);
}

Result<std::vector<PendingChange>> ApiClient::Apply(const std::string& owner,
                                                    const std::vector<DesiredMount>& mounts,
                                                    bool prune, Duration wait,
                                                    const Call& call) const {
  api::ApplyRequest request;
  for (const DesiredMount& mount : mounts) ToMessage(mount, *request.add_mounts());
  request.set_prune(prune);
  return link_->Change(&api::Shim::Stub::Apply, request, owner, wait, call);
}

Result<std::vector<PlannedChange>> ApiClient::Preview(const std::string& owner,
                                                      const std::vector<DesiredMount>& mounts,
                                                      bool prune, const Call& call) const {
  api::ApplyRequest request;
  request.set_owner(owner);
  for (const DesiredMount& mount : mounts) ToMessage(mount, *request.add_mounts());
  request.set_prune(prune);
  const auto response = CSI_TRY(link_->Ask(&api::Shim::Stub::Preview, request, call));
  std::vector<PlannedChange> plan;
  plan.reserve(response.changes_size());
  for (const auto& change : response.changes())
    plan.push_back({change.action(), {change.driver(), change.volume()}, change.target()});
  return plan;
}

Result<std::string> ApiClient::ClusterProblem(const Call& call) const {
  const auto response =
      CSI_TRY(link_->Ask(&api::Shim::Stub::GetStatus, api::GetStatusRequest(), call));
  return response.cluster_problem();
}

Result<std::vector<ListedVolume>> ApiClient::List(const Call& call,
                                                  const std::optional<VolumeId>& only) const {
  api::ListRequest request;
  if (only) {
    request.set_driver(only->driver);
    request.set_volume(only->handle);
  }
  const auto response = CSI_TRY(link_->Ask(&api::Shim::Stub::List, request, call));
  std::vector<ListedVolume> volumes;
  for (const api::Volume& volume : response.volumes()) {
    volumes.push_back({FromMessage(volume)});
    if (volume.next_attempt_millis() != 0) {
      volumes.back().next_attempt.emplace(Duration(volume.next_attempt_millis()));
    }
  }
  return volumes;
}

Result<InUseReport> ApiClient::VolumesInUse(const Call& call) const {
  const auto response =
      CSI_TRY(link_->Ask(&api::Shim::Stub::VolumesInUse, api::VolumesInUseRequest(), call));
  return InUseReport{{response.volumes_in_use().begin(), response.volumes_in_use().end()},
                     {response.unidentified().begin(), response.unidentified().end()}};
}

Result<std::vector<DriverReport>> ApiClient::ListDrivers(const Call& call) const {
  const auto response =
      CSI_TRY(link_->Ask(&api::Shim::Stub::ListDrivers, api::ListDriversRequest(), call));
  std::vector<DriverReport> drivers;
  drivers.reserve(response.drivers_size());
  for (const auto& driver : response.drivers()) drivers.push_back(FromMessage(driver));
  return drivers;
}

Result<void> ApiClient::Watch(std::uint64_t after_revision,
                              const std::function<bool(const FeedEvent&)>& on_event,
                              std::stop_token stop) const {
  api::WatchRequest request;
  request.set_after_revision(after_revision);
  bool wants_more = true;
  const grpc::Status status =
      Invoke({.timeout = Duration::max(), .stop = stop}, [&](grpc::ClientContext& context) {
        const auto stream = link_->stub->Watch(&context, request);
        for (api::WatchEvent message; wants_more && stream->Read(&message);) {
          wants_more = on_event(FromMessage(message));
        }
        if (!wants_more) context.TryCancel();
        return stream->Finish();
      });
  if (!wants_more || stop.stop_requested()) return {};
  return Retry("the daemon went away: {}", status.error_message());
}

}  // namespace csi_shim
