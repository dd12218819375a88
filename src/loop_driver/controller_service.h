#pragma once

#include "loop_driver/requests.h"

namespace csi_shim::loop {

class ControllerService final : public v1::Controller::Service {
 public:
  ControllerService(const VolumeStore& store, const MountTable& mounts)
      : store_(store), mounts_(mounts) {}

  grpc::Status ControllerGetCapabilities(grpc::ServerContext* context,
                                         const v1::ControllerGetCapabilitiesRequest* request,
                                         v1::ControllerGetCapabilitiesResponse* reply) override;
  grpc::Status CreateVolume(grpc::ServerContext* context, const v1::CreateVolumeRequest* request,
                            v1::CreateVolumeResponse* reply) override;
  grpc::Status DeleteVolume(grpc::ServerContext* context, const v1::DeleteVolumeRequest* request,
                            v1::DeleteVolumeResponse* reply) override;
  grpc::Status ControllerPublishVolume(grpc::ServerContext* context,
                                       const v1::ControllerPublishVolumeRequest* request,
                                       v1::ControllerPublishVolumeResponse* reply) override;
  grpc::Status ControllerUnpublishVolume(grpc::ServerContext* context,
                                         const v1::ControllerUnpublishVolumeRequest* request,
                                         v1::ControllerUnpublishVolumeResponse* reply) override;
  grpc::Status ValidateVolumeCapabilities(grpc::ServerContext* context,
                                          const v1::ValidateVolumeCapabilitiesRequest* request,
                                          v1::ValidateVolumeCapabilitiesResponse* reply) override;
  grpc::Status ListVolumes(grpc::ServerContext* context, const v1::ListVolumesRequest* request,
                           v1::ListVolumesResponse* reply) override;
  grpc::Status ControllerGetVolume(grpc::ServerContext* context,
                                   const v1::ControllerGetVolumeRequest* request,
                                   v1::ControllerGetVolumeResponse* reply) override;
  grpc::Status ControllerExpandVolume(grpc::ServerContext* context,
                                      const v1::ControllerExpandVolumeRequest* request,
                                      v1::ControllerExpandVolumeResponse* reply) override;

  // In snapshot_calls.cc.
  grpc::Status CreateSnapshot(grpc::ServerContext* context,
                              const v1::CreateSnapshotRequest* request,
                              v1::CreateSnapshotResponse* reply) override;
  grpc::Status DeleteSnapshot(grpc::ServerContext* context,
                              const v1::DeleteSnapshotRequest* request,
                              v1::DeleteSnapshotResponse* reply) override;
  grpc::Status GetSnapshot(grpc::ServerContext* context, const v1::GetSnapshotRequest* request,
                           v1::GetSnapshotResponse* reply) override;
  grpc::Status ListSnapshots(grpc::ServerContext* context, const v1::ListSnapshotsRequest* request,
                             v1::ListSnapshotsResponse* reply) override;

 private:
  const VolumeStore& store_;
  const MountTable& mounts_;
};

}  // namespace csi_shim::loop
