#include "daemon/api_service.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>

#include "base/text.h"
#include "csishim.grpc.pb.h"
#include "daemon/api_messages.h"
#include "daemon/health_service.h"
#include "mounter/admission.h"

namespace csi_shim {
namespace {

std::string OwnerOrDefault(const std::string& owner) { return owner.empty() ? "default" : owner; }

class ShimService final : public api::Shim::Service {
 public:
  explicit ShimService(ApiSources sources) : sources_(std::move(sources)) {}

  grpc::Status Mount(grpc::ServerContext* context, const api::MountRequest* request,
                     api::ChangeResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      const DesiredMount mount =
          CSI_TRY(Resolve(request->mount(), OwnerOrDefault(request->owner())));
      return Await(*context, CSI_TRY(desired().Add(mount)), request->wait_millis(), *response);
    }());
  }

  grpc::Status Unmount(grpc::ServerContext* context, const api::UnmountRequest* request,
                       api::ChangeResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      CSI_TRY(AbsolutePath::Parse(request->target()));
      const AbsolutePath target = CSI_TRY(ResolveTarget(node().root, request->target()));
      const DesiredChange change =
          CSI_TRY(desired().Withdraw(OwnerOrDefault(request->owner()), target));
      return Await(*context, change, request->wait_millis(), *response);
    }());
  }

  grpc::Status Apply(grpc::ServerContext* context, const api::ApplyRequest* request,
                     api::ChangeResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      const std::string owner = OwnerOrDefault(request->owner());
      std::vector<DesiredMount> mounts;
      mounts.reserve(request->mounts_size());
      for (const api::MountSpec& spec : request->mounts())
        mounts.push_back(CSI_TRY(Resolve(spec, owner)));
      const DesiredChange change = CSI_TRY(desired().Apply(owner, mounts, request->prune()));
      return Await(*context, change, request->wait_millis(), *response);
    }());
  }

  grpc::Status List(grpc::ServerContext* context, const api::ListRequest* /*request*/,
                    api::ListResponse* response) override {
    return ToStatus(*context, [&]() -> Result<void> {
      std::vector<VolumeStatus> volumes = CSI_TRY(ListVolumes(node()));
      CSI_TRY(AddAllDesired(node().root, volumes));
      for (const VolumeStatus& status : volumes) AddVolume(status, *response->add_volumes());
      return {};
    }());
  }

  grpc::Status VolumesInUse(grpc::ServerContext* context,
                            const api::VolumesInUseRequest* /*request*/,
                            api::VolumesInUseResponse* response) override {
    const auto volumes = ListVolumes(node());
    if (!volumes) return ToStatus(*context, volumes.error());
    const InUseReport report = ReportInUse(*volumes);
    for (const std::string& name : report.volumes) response->add_volumes_in_use(name);
    for (const std::string& path : report.unidentified) response->add_unidentified(Printable(path));
    return grpc::Status::OK;
  }

  grpc::Status ListDrivers(grpc::ServerContext* /*context*/,
                           const api::ListDriversRequest* /*request*/,
                           api::ListDriversResponse* response) override {
    for (const DriverReport& report : sources_.drivers({.stop = sources_.stop})) {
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
    const Call patience = {.timeout = kCallerCheckPeriod, .stop = sources_.stop};
    while (!context->IsCancelled() && !sources_.stop.stop_requested()) {
      for (const FeedEvent& event : sources_.parts.feed.After(revision, patience)) {
        api::WatchEvent message;
        ToMessage(event, message);
        if (!writer->Write(message)) return grpc::Status::CANCELLED;
        revision = event.revision;
      }
    }
    return {grpc::UNAVAILABLE, "it is stopping"};
  }

 private:
  DesiredState& desired() const { return sources_.parts.desired; }
  const MounterParts& node() const { return sources_.parts.mounter; }

  Result<DesiredMount> Resolve(const api::MountSpec& spec, const std::string& owner) const {
    auto mount = FromMessage(spec);
    if (!mount) return mount.error().While("the mount at " + Quoted(spec.target()));
    mount->owner = owner;
    mount->request.target = CSI_TRY(ResolveTarget(node().root, spec.target()));
    return mount;
  }

  Result<void> Await(const grpc::ServerContext& context, const DesiredChange& change,
                     std::uint64_t wait_millis, api::ChangeResponse& response) const {
    const TimePoint deadline =
        DeadlineOf({Duration(std::min<std::uint64_t>(wait_millis, INT64_MAX))});
    const Call patience = {kCallerCheckPeriod, deadline, sources_.stop};
    std::vector<DesiredEntry> pending;
    do {
      pending = CSI_TRY(desired().AwaitConverged(change, patience));
    } while (!pending.empty() && std::chrono::steady_clock::now() < deadline &&
             !context.IsCancelled() && !sources_.stop.stop_requested());
    for (const DesiredEntry& entry : pending) {
      const MountRequest& request = entry.mount.request;
      auto& added = *response.add_pending();
      added.set_target(request.target.str());
      added.set_withdrawn(entry.kind == DesiredEntry::Kind::kWithdrawn);
      if (const auto report = sources_.parts.feed.Find(CSI_TRY(VolumeKey::Of(request.volume)))) {
        const std::string error = report->ErrorAt(request.target);
        added.set_reason(Printable(error.empty() ? report->problem : error));
      }
    }
    return {};
  }

  void AddVolume(const VolumeStatus& status, api::Volume& volume) const {
    ToMessage(ReportOf(status, sources_.parts.observations.Of(status.state.key)), volume);
    if (volume.last_error().empty()) return;
    // One that is running has no time in the queue: its attempt is now.
    const TimePoint now = std::chrono::steady_clock::now();
    const auto wait = std::max(sources_.next_attempt(status.state.key).value_or(now), now) - now;
    const auto when = std::chrono::system_clock::now() + wait;
    volume.set_next_attempt_millis(std::chrono::ceil<Duration>(when.time_since_epoch()).count());
  }

  ApiSources sources_;
};

}  // namespace

ApiServices::ApiServices(ApiSources sources)
    : health_(NewHealthService(api::Shim::service_full_name(), sources.stop)),
      shim_(std::make_unique<ShimService>(std::move(sources))) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

ApiServices::~ApiServices() = default;

}  // namespace csi_shim
