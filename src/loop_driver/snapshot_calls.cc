#include "base/text.h"
#include "loop_driver/controller_service.h"
#include "loop_driver/provisioning.h"

namespace csi_shim::loop {
namespace {

// One whose description is damaged is listed as not ready, and can still be deleted.
void DescribeSnapshot(const Volume& snapshot, v1::Snapshot& entry) {
  entry.set_snapshot_id(snapshot.name());
  const auto description = snapshot.ReadDescription();
  if (!description) return;
  entry.set_source_volume_id(description->source_volume);
  entry.set_size_bytes(description->bytes);
  entry.mutable_creation_time()->set_seconds(description->copied_at);
  entry.set_ready_to_use(true);
}

}  // namespace

grpc::Status ControllerService::CreateSnapshot(grpc::ServerContext* context,
                                               const v1::CreateSnapshotRequest* request,
                                               v1::CreateSnapshotResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->name().empty(), "name"));
    CSI_TRY(Require(!request->source_volume_id().empty(), "source_volume_id"));
    CSI_TRY(CheckVolumeName(request->name()));
    for (const auto& [key, value] : request->parameters()) {
      if (!key.starts_with(kKubernetesPrefix))
        return Usage("a snapshot has no parameter {}", Quoted(key));
    }
    const VolumeStore snapshots = store_.Snapshots();
    CSI_TRY(snapshots.Prepare());
    return WithLock(snapshots, request->name(), *context, [&](const Call& call) -> Result<void> {
      const Volume snapshot = CSI_TRY(
          TakeSnapshot(store_, mounts_, request->name(), request->source_volume_id(), call));
      DescribeSnapshot(snapshot, *reply->mutable_snapshot());
      return {};
    });
  });
}

grpc::Status ControllerService::DeleteSnapshot(grpc::ServerContext* context,
                                               const v1::DeleteSnapshotRequest* request,
                                               v1::DeleteSnapshotResponse*) {
  return Respond([&]() -> Result<void> {
    const std::string& name = request->snapshot_id();
    CSI_TRY(Require(!name.empty(), "snapshot_id"));
    const VolumeStore snapshots = store_.Snapshots();
    if (!CheckVolumeName(name) || !CSI_TRY(snapshots.Exists())) return {};
    return WithLock(snapshots, name, *context, [&](const Call&) { return snapshots.Delete(name); });
  });
}

grpc::Status ControllerService::GetSnapshot(grpc::ServerContext*,
                                            const v1::GetSnapshotRequest* request,
                                            v1::GetSnapshotResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->snapshot_id().empty(), "snapshot_id"));
    DescribeSnapshot(CSI_TRY(store_.Snapshots().Get(request->snapshot_id())),
                     *reply->mutable_snapshot());
    return {};
  });
}

grpc::Status ControllerService::ListSnapshots(grpc::ServerContext*,
                                              const v1::ListSnapshotsRequest* request,
                                              v1::ListSnapshotsResponse* reply) {
  const auto is_wanted = [&](const Volume& snapshot) {
    if (!request->snapshot_id().empty() && snapshot.name() != request->snapshot_id()) return false;
    if (request->source_volume_id().empty()) return true;
    const auto description = snapshot.ReadDescription();
    return description && description->source_volume == request->source_volume_id();
  };
  const auto list = [&](const Volume& snapshot) {
    DescribeSnapshot(snapshot, *reply->add_entries()->mutable_snapshot());
    return Result<void>();
  };
  return Respond([&]() -> Result<void> {
    reply->set_next_token(CSI_TRY(ListPage(store_.Snapshots(), request->starting_token(),
                                           request->max_entries(), is_wanted, list)));
    return {};
  });
}

}  // namespace csi_shim::loop
