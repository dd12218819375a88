// The calls of the API that block, as the commands do. For this folder's .cc files only.
#pragma once

#include "csishim.grpc.pb.h"
#include "daemon/api_messages.h"
#include "daemon/api_service.h"

namespace csi_shim {

class ApiOperations : public api::Shim::Service {
 public:
  // `sources` outlive it.
  explicit ApiOperations(const ApiSources& sources) : sources_(sources) {}

  grpc::Status Attach(grpc::ServerContext* context, const api::AttachRequest* request,
                      api::AttachResponse* response) override;
  grpc::Status Detach(grpc::ServerContext* context, const api::DetachRequest* request,
                      api::DetachResponse* response) override;
  grpc::Status Stage(grpc::ServerContext* context, const api::StageRequest* request,
                     api::StageResponse* response) override;
  grpc::Status Unstage(grpc::ServerContext* context, const api::UnstageRequest* request,
                       api::UnstageResponse* response) override;
  grpc::Status Create(grpc::ServerContext* context, const api::CreateRequest* request,
                      api::CreateResponse* response) override;
  grpc::Status Delete(grpc::ServerContext* context, const api::DeleteRequest* request,
                      api::DeleteResponse* response) override;
  grpc::Status Expand(grpc::ServerContext* context, const api::ExpandRequest* request,
                      api::ExpandResponse* response) override;
  grpc::Status Stats(grpc::ServerContext* context, const api::StatsRequest* request,
                     api::StatsResponse* response) override;
  grpc::Status Protect(grpc::ServerContext* context, const api::ProtectRequest* request,
                       api::ProtectResponse* response) override;
  grpc::Status CreateSnapshot(grpc::ServerContext* context,
                              const api::CreateSnapshotRequest* request,
                              api::Snapshot* response) override;
  grpc::Status DeleteSnapshot(grpc::ServerContext* context,
                              const api::DeleteSnapshotRequest* request,
                              api::DeleteSnapshotResponse* response) override;
  grpc::Status ListSnapshots(grpc::ServerContext* context, const api::ListSnapshotsRequest* request,
                             api::ListSnapshotsResponse* response) override;

 protected:
  const ApiSources& sources() const { return sources_; }

 private:
  using Work = std::function<Result<void>(const MountRequest&, const Operation&)>;

  const Mounter& mounter() const { return sources_.engine.mounter(); }
  // Unless `names_count`, `work` gets the spec's volume as it was spelled.
  grpc::Status Run(grpc::ServerContext& context, const api::MountSpec& spec, const Work& work,
                   bool names_count = true) const;
  // Has watchers told of what has changed.
  Result<void> Report(const VolumeId& volume, const Result<Outcome>& outcome) const;

  const ApiSources& sources_;
};

}  // namespace csi_shim
