#include "daemon/api_operations.h"

#include "base/log.h"
#include "mounter/inventory.h"
#include "mounter/snapshots.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

// Where both the request and its spec name the driver or the volume, the request wins.
api::MountSpec Naming(const std::string& driver, const std::string& volume,
                      api::MountSpec spec = {}) {
  if (!driver.empty()) spec.set_driver(driver);
  if (!volume.empty()) spec.set_volume(volume);
  return spec;
}

std::optional<std::string> UnlessEmpty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

void FillSnapshot(const SnapshotInfo& snapshot, api::Snapshot& message) {
  message.set_driver(snapshot.driver);
  message.set_name(snapshot.name);
  message.set_snapshot(snapshot.handle);
  message.set_volume(snapshot.volume);
  message.set_size_bytes(snapshot.bytes);
  message.set_created_at_seconds(snapshot.created_at);
  message.set_ready(snapshot.is_ready);
}

}  // namespace

grpc::Status ApiOperations::Run(grpc::ServerContext& context, const api::MountSpec& spec,
                                const Work& work, bool names_count) const {
  return ToStatus(context, [&]() -> Result<void> {
    if (!spec.target().empty() || !spec.target_context().empty() ||
        !spec.publish_secrets().empty() || spec.this_boot_only()) {
      return Usage("this call takes no target, and nothing that is for one").WithHint("use Mount");
    }
    DesiredMount asked = CSI_TRY(OptionsFrom(spec));
    if (names_count)
      asked.request.volume = CSI_TRY(WithHandle(mounter().parts(), asked.request.volume));
    Call call = {.timeout = sources_.parts.call_timeout, .stop = sources_.stop};
    if (context.deadline() != std::chrono::system_clock::time_point::max()) {
      call.deadline = DeadlineOf(
          {std::chrono::ceil<Duration>(context.deadline() - std::chrono::system_clock::now())});
    }
    return work(asked.request, {call, asked.endpoints});
  }());
}

Result<void> ApiOperations::Report(const VolumeId& volume, const Result<Outcome>& outcome) const {
  if (const auto key = VolumeKey::Of(volume)) sources_.enqueue(*key);
  if (!outcome) return outcome.error();
  for (const std::string& note : outcome->notes)
    Log(LogLevel::kWarning, "{}: {}", DisplayName(volume), note);
  return {};
}

grpc::Status ApiOperations::Attach(grpc::ServerContext* context, const api::AttachRequest* request,
                                   api::AttachResponse* /*response*/) {
  return Run(*context, request->spec(), [&](const MountRequest& asked, const Operation& operation) {
    return Report(asked.volume, mounter().Attach(asked.volume, asked.options,
                                                 asked.target_options.read_only, operation));
  });
}

grpc::Status ApiOperations::Detach(grpc::ServerContext* context, const api::DetachRequest* request,
                                   api::DetachResponse* /*response*/) {
  return Run(*context, Naming(request->driver(), request->volume()),
             [&](const MountRequest& asked, const Operation& operation) {
               return Report(asked.volume, mounter().Detach(asked.volume, operation));
             });
}

grpc::Status ApiOperations::Stage(grpc::ServerContext* context, const api::StageRequest* request,
                                  api::StageResponse* response) {
  return Run(*context, request->spec(), [&](const MountRequest& asked, const Operation& operation) {
    const auto outcome = mounter().Stage(asked.volume, asked.options, operation);
    if (outcome) response->set_staging_path(outcome->staging_path.value().str());
    return Report(asked.volume, outcome);
  });
}

grpc::Status ApiOperations::Unstage(grpc::ServerContext* context,
                                    const api::UnstageRequest* request,
                                    api::UnstageResponse* /*response*/) {
  const auto unstage = [&](const MountRequest& asked, const Operation& operation) -> Result<void> {
    if (request->staging_path().empty() == (request->driver() + request->volume()).empty()) {
      return Usage("give either a staging path, or a driver and a volume");
    }
    if (request->staging_path().empty())
      return Report(asked.volume, mounter().Unstage(asked.volume, operation));
    CSI_TRY(AbsolutePath::Parse(request->staging_path()));
    const AbsolutePath path = CSI_TRY(sources_.engine.ResolveStagingPath(request->staging_path()));
    const auto outcome = mounter().UnstagePath(path, operation);
    if (const auto key = sources_.engine.layout().KeyOfStagingPath(path)) sources_.enqueue(*key);
    return Report(outcome ? outcome->volume.value_or(VolumeId()) : VolumeId(), outcome);
  };
  return Run(*context, Naming(request->driver(), request->volume()), unstage);
}

grpc::Status ApiOperations::Create(grpc::ServerContext* context, const api::CreateRequest* request,
                                   api::CreateResponse* response) {
  const auto create = [&](const MountRequest& asked, const Operation& operation) -> Result<void> {
    StorageRequest storage = {
        .parameters = {request->parameters().begin(), request->parameters().end()},
        .topology = {request->topology().begin(), request->topology().end()},
        .protects = request->protect()};
    const SourceNames source = {UnlessEmpty(asked.volume.driver),
                                UnlessEmpty(request->from_volume()),
                                UnlessEmpty(request->from_snapshot())};
    response->set_driver(CSI_TRY(ResolveSource(mounter().parts(), source, storage)).value_or(""));
    if (request->size_bytes() != 0) storage.bytes = request->size_bytes();
    const NewVolume made = CSI_TRY(
        mounter().Create({response->driver(), request->name()}, storage, asked.options, operation));
    response->set_volume(made.handle);
    response->set_size_bytes(made.bytes);
    return {};
  };
  return Run(*context, request->spec(), create);
}

grpc::Status ApiOperations::Delete(grpc::ServerContext* context, const api::DeleteRequest* request,
                                   api::DeleteResponse* /*response*/) {
  return Run(
      *context, Naming(request->driver(), request->volume(), request->spec()),
      [&](const MountRequest& asked, Operation operation) -> Result<void> {
        operation.force = request->force();
        const auto volume =
            CSI_TRY(VolumeToDelete(mounter().parts(), asked.volume, /*is_dry_run=*/false));
        return volume ? mounter().Delete(*volume, asked.options, operation) : Result<void>();
      },
      /*names_count=*/false);
}

grpc::Status ApiOperations::Protect(grpc::ServerContext* context,
                                    const api::ProtectRequest* request,
                                    api::ProtectResponse* /*response*/) {
  return Run(*context, Naming(request->driver(), request->volume()),
             [&](const MountRequest& asked, const Operation& operation) {
               return mounter().Protect(asked.volume, !request->off(), operation);
             });
}

grpc::Status ApiOperations::CreateSnapshot(grpc::ServerContext* context,
                                           const api::CreateSnapshotRequest* request,
                                           api::Snapshot* response) {
  const auto take = [&](const MountRequest& asked, const Operation& operation) -> Result<void> {
    const StringMap parameters(request->parameters().begin(), request->parameters().end());
    FillSnapshot(CSI_TRY(TakeSnapshot(mounter().parts(), asked.volume, request->name(), parameters,
                                      asked.options, operation)),
                 *response);
    return {};
  };
  return Run(*context, Naming(request->driver(), request->volume(), request->spec()), take);
}

grpc::Status ApiOperations::DeleteSnapshot(grpc::ServerContext* context,
                                           const api::DeleteSnapshotRequest* request,
                                           api::DeleteSnapshotResponse* /*response*/) {
  const auto remove = [&](const MountRequest& asked, const Operation& operation) -> Result<void> {
    CSI_TRY(csi_shim::DeleteSnapshot(mounter().parts(), UnlessEmpty(asked.volume.driver),
                                     request->snapshot(), asked.options, operation));
    return {};
  };
  return Run(*context, Naming(request->driver(), "", request->spec()), remove);
}

grpc::Status ApiOperations::ListSnapshots(grpc::ServerContext* context,
                                          const api::ListSnapshotsRequest* request,
                                          api::ListSnapshotsResponse* response) {
  const auto snapshots = csi_shim::ListSnapshots(
      mounter().parts(), UnlessEmpty(FullDriverName(request->driver())), request->volume());
  if (!snapshots) return ToStatus(*context, snapshots.error());
  for (const SnapshotInfo& snapshot : *snapshots)
    FillSnapshot(snapshot, *response->add_snapshots());
  return grpc::Status::OK;
}

grpc::Status ApiOperations::Expand(grpc::ServerContext* context, const api::ExpandRequest* request,
                                   api::ExpandResponse* response) {
  const auto expand = [&](const MountRequest& asked, const Operation& operation) -> Result<void> {
    const ExpandOutcome outcome =
        CSI_TRY(mounter().Expand(asked.volume, request->size_bytes(), asked.options, operation));
    response->set_size_bytes(outcome.bytes);
    response->set_waits_for_stage(outcome.waits_for_stage);
    return {};
  };
  return Run(*context, Naming(request->driver(), request->volume(), request->spec()), expand);
}

grpc::Status ApiOperations::Stats(grpc::ServerContext* context, const api::StatsRequest* request,
                                  api::StatsResponse* response) {
  const auto measure = [&](const MountRequest& asked, const Operation& operation) -> Result<void> {
    ToMessage(CSI_TRY(mounter().Stats(asked.volume, operation)), *response);
    const VolumeKey key = CSI_TRY(VolumeKey::Of(asked.volume));
    response->set_pending_bytes(
        CSI_TRY(ReadVolume(sources_.engine.root(), key)).pending_size.value_or(0));
    return {};
  };
  return Run(*context, Naming(request->driver(), request->volume()), measure);
}

}  // namespace csi_shim
