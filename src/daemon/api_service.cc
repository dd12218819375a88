#include "daemon/api_service.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "daemon/api_operations.h"
#include "daemon/health_service.h"
#include "mounter/admission.h"
#include "mounter/root_view.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

class ShimService final : public ApiOperations {
 public:
  explicit ShimService(const ApiSources& sources) : ApiOperations(sources) {}

  grpc::Status Mount(grpc::ServerContext* context, const api::MountRequest* request,
                     api::ChangeResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      const std::string owner = CSI_TRY(OwnerOf(*request));
      const DesiredMount mount = CSI_TRY(Resolve(request->mount(), owner));
      DesiredChange change = CSI_TRY(desired().Add(mount));
      change.fails_fast = request->fail_fast();
      return Await(*context, change, request->wait_millis(), *response);
    }());
  }

  grpc::Status Unmount(grpc::ServerContext* context, const api::UnmountRequest* request,
                       api::ChangeResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      CSI_TRY(AbsolutePath::Parse(request->target()));
      const AbsolutePath target = CSI_TRY(ResolveTarget(node().root, request->target()));
      const std::string owner = CSI_TRY(OwnerOf(*request));
      const DesiredChange change = CSI_TRY(desired().Withdraw(owner, target));
      return Await(*context, change, request->wait_millis(), *response);
    }());
  }

  grpc::Status Apply(grpc::ServerContext* context, const api::ApplyRequest* request,
                     api::ChangeResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      const std::string owner = CSI_TRY(OwnerOf(*request));
      const std::vector<DesiredMount> mounts = CSI_TRY(Resolve(*request, owner));
      DesiredChange change = CSI_TRY(desired().Apply(owner, mounts, request->prune()));
      change.fails_fast = request->fail_fast();
      return Await(*context, change, request->wait_millis(), *response);
    }());
  }

  grpc::Status Preview(grpc::ServerContext* context, const api::ApplyRequest* request,
                       api::PreviewResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      const std::string owner = CSI_TRY(OwnerOf(*request));
      const std::vector<DesiredMount> mounts = CSI_TRY(Resolve(*request, owner));
      const auto plan = CSI_TRY(desired().Preview(owner, mounts, request->prune()));
      for (const PlannedChange& change : plan) {
        auto& added = *response->add_changes();
        added.set_action(change.action);
        added.set_driver(change.volume.driver);
        added.set_volume(change.volume.handle);
        added.set_target(change.target);
      }
      return {};
    }());
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const api::GetStatusRequest* /*request*/,
                         api::GetStatusResponse* response) override {
    response->set_cluster_problem(Printable(sources().cluster_problem()));
    return grpc::Status::OK;
  }

  grpc::Status List(grpc::ServerContext* context, const api::ListRequest* request,
                    api::ListResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      for (const VolumeStatus& status : CSI_TRY(Listed(*request)))
        AddVolume(status, *response->add_volumes());
      return {};
    }());
  }

  grpc::Status VolumesInUse(grpc::ServerContext* context,
                            const api::VolumesInUseRequest* /*request*/,
                            api::VolumesInUseResponse* response) override {
    const auto is_seen = CheckRootIsUncovered(node());
    const auto volumes = is_seen ? ListVolumes(node()) : is_seen.error();
    if (!volumes) return ToStatus(*context, volumes.error());
    const InUseReport report = ReportInUse(*volumes);
    for (const std::string& name : report.volumes) response->add_volumes_in_use(name);
    for (const VolumeId& volume : VolumesInUseAmong(*volumes)) {
      auto& added = *response->add_volumes();
      added.set_driver(volume.driver);
      added.set_volume(volume.handle);
    }
    for (const std::string& path : report.unidentified) response->add_unidentified(Printable(path));
    return grpc::Status::OK;
  }

  grpc::Status ListDrivers(grpc::ServerContext* /*context*/,
                           const api::ListDriversRequest* /*request*/,
                           api::ListDriversResponse* response) override {
    for (const DriverReport& report : sources().drivers({.stop = sources().stop})) {
      ToMessage(report, *response->add_drivers());
    }
    return grpc::Status::OK;
  }

  // A slow reader blocks this thread alone, and has no queue: it falls behind in the shared
  // history.
  grpc::Status Watch(grpc::ServerContext* context, const api::WatchRequest* request,
                     grpc::ServerWriter<api::WatchEvent>* writer) override {
    std::optional<std::uint64_t> revision;
    if (request->after_revision() != 0) revision = request->after_revision();
    const Call patience = {.timeout = kCallerCheckPeriod, .stop = sources().stop};
    while (!context->IsCancelled() && !sources().stop.stop_requested()) {
      for (const FeedEvent& event : sources().parts.feed.After(revision, patience)) {
        api::WatchEvent message;
        ToMessage(event, message);
        if (!writer->Write(message)) return grpc::Status::CANCELLED;
        revision = event.revision;
      }
    }
    return {grpc::UNAVAILABLE, "it is stopping"};
  }

 private:
  DesiredState& desired() const { return sources().parts.desired; }
  const MounterParts& node() const { return sources().parts.mounter; }

  Result<std::vector<VolumeStatus>> Listed(const api::ListRequest& request) const {
    if (request.driver().empty() && request.volume().empty()) {
      std::vector<VolumeStatus> volumes = CSI_TRY(ListVolumes(node()));
      CSI_TRY(AddAllDesired(node().root, volumes));
      return volumes;
    }
    const VolumeKey key =
        CSI_TRY(VolumeKey::Of({FullDriverName(request.driver()), request.volume()}));
    std::vector volumes = {StatusOf(node(), CSI_TRY(ReadVolume(node().root, key)))};
    for (const DesiredEntry& entry : desired().Of(key)) {
      if (entry.kind == DesiredEntry::Kind::kDesired) AddDesired(volumes.front(), entry.mount);
    }
    if (!volumes.front().IsPresent() && volumes.front().targets.empty()) volumes.clear();
    return volumes;
  }

  Result<std::string> OwnerOf(const auto& request) const {
    std::string owner = request.owner().empty() ? "default" : request.owner();
    const auto served = sources().served_owners.find(owner);
    if (served == sources().served_owners.end()) return owner;
    return Refused(
               "the daemon itself keeps the mounts of owner {}, for workloads that may be using "
               "them",
               Quoted(owner))
        .WithHint(served->second);
  }

  Result<std::vector<DesiredMount>> Resolve(const api::ApplyRequest& request,
                                            const std::string& owner) const {
    std::vector<DesiredMount> mounts;
    mounts.reserve(request.mounts_size());
    for (const api::MountSpec& spec : request.mounts())
      mounts.push_back(CSI_TRY(Resolve(spec, owner)));
    return mounts;
  }

  Result<DesiredMount> Resolve(const api::MountSpec& spec, const std::string& owner) const {
    auto mount = FromMessage(spec);
    if (!mount) return mount.error().While("the mount at " + Quoted(spec.target()));
    mount->owner = owner;
    mount->request.volume = CSI_TRY(WithHandle(node(), mount->request.volume));
    if (mount->only_in_boot) mount->only_in_boot = node().root.boot_id();
    mount->request.target = CSI_TRY(ResolveTarget(node().root, spec.target()));
    return mount;
  }

  Result<void> Await(const grpc::ServerContext& context, const DesiredChange& change,
                     std::uint64_t wait_millis, api::ChangeResponse& response) const {
    const TimePoint deadline =
        DeadlineOf({Duration(std::min<std::uint64_t>(wait_millis, INT64_MAX))});
    const Call patience = {kCallerCheckPeriod, deadline, sources().stop};
    std::vector<DesiredEntry> pending;
    do {
      pending = CSI_TRY(desired().AwaitConverged(change, patience));
    } while (!pending.empty() && std::chrono::steady_clock::now() < deadline &&
             !context.IsCancelled() && !sources().stop.stop_requested() &&
             !(change.fails_fast && std::ranges::any_of(pending, &DesiredEntry::IsTurnedDown)));
    for (const DesiredEntry& entry : pending) {
      const MountRequest& request = entry.mount.request;
      auto& added = *response.add_pending();
      added.set_target(request.target.str());
      added.set_grpc_status(entry.grpc_status);
      added.set_withdrawn(entry.kind == DesiredEntry::Kind::kWithdrawn);
      if (const auto report = sources().parts.feed.Find(CSI_TRY(VolumeKey::Of(request.volume)))) {
        const std::string error = report->ErrorAt(request.target);
        added.set_reason(Printable(error.empty() ? report->problem : error));
      }
    }
    return {};
  }

  void AddVolume(const VolumeStatus& status, api::Volume& volume) const {
    ToMessage(ReportOf(status, sources().parts.observations.Of(status.state.key)), volume);
    std::map<std::string, DesiredMount> asked;
    for (const DesiredEntry& entry : desired().Of(status.state.key)) {
      if (entry.kind == DesiredEntry::Kind::kDesired)
        asked.emplace(entry.mount.request.target.str(), entry.mount);
    }
    for (api::Target& target : *volume.mutable_targets()) {
      if (asked.contains(target.path())) ToMessage(asked.at(target.path()), *target.mutable_spec());
    }
    if (volume.last_error().empty()) return;
    // One that is running has no time in the queue: its attempt is now.
    const TimePoint now = std::chrono::steady_clock::now();
    const auto wait = std::max(sources().next_attempt(status.state.key).value_or(now), now) - now;
    const auto when = std::chrono::system_clock::now() + wait;
    volume.set_next_attempt_millis(std::chrono::ceil<Duration>(when.time_since_epoch()).count());
  }
};

// The group has to pass through the two directories as well.
Result<void> OpenToGroup(const Layout& layout, const AbsolutePath& socket, gid_t group) {
  for (const AbsolutePath& path : {layout.root(), layout.Own(), socket}) {
    struct stat status = {};
    const mode_t added = path == socket ? S_IRGRP | S_IWGRP : S_IXGRP;
    if (stat(path.c_str(), &status) != 0 || chown(path.c_str(), status.st_uid, group) != 0 ||
        chmod(path.c_str(), (status.st_mode & ALLPERMS) | added) != 0) {
      return OsError("giving the socket's group access to", path.str());
    }
  }
  return {};
}

}  // namespace

ApiServer::ApiServer(ApiSources sources)
    : sources_(std::move(sources)),
      service_(std::make_unique<ShimService>(sources_)),
      health_(MakeHealthService(sources_.stop)) {}

ApiServer::~ApiServer() = default;

Result<std::unique_ptr<ApiServer>> ApiServer::Start(ApiSources sources,
                                                    std::optional<gid_t> group) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<ApiServer> self(new ApiServer(std::move(sources)));
  const Layout& layout = self->sources_.engine.layout();
  const auto prepare = [&](const AbsolutePath& socket) {
    return group ? OpenToGroup(layout, socket, *group) : Result<void>();
  };
  self->server_ = CSI_TRY(SocketServer::Start(
      layout.ApiSocket(), {self->service_.get(), self->health_.get()}, prepare));
  return self;
}

}  // namespace csi_shim
