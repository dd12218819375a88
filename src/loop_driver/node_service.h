#pragma once

#include "loop_driver/requests.h"

namespace csi_shim::loop {

class NodeService final : public v1::Node::Service {
 public:
  NodeService(const VolumeStore& store, const MountTable& mounts)
      : store_(store), mounts_(mounts) {}

  grpc::Status NodeGetCapabilities(grpc::ServerContext* context,
                                   const v1::NodeGetCapabilitiesRequest* request,
                                   v1::NodeGetCapabilitiesResponse* reply) override;
  grpc::Status NodeGetInfo(grpc::ServerContext* context, const v1::NodeGetInfoRequest* request,
                           v1::NodeGetInfoResponse* reply) override;
  grpc::Status NodeStageVolume(grpc::ServerContext* context,
                               const v1::NodeStageVolumeRequest* request,
                               v1::NodeStageVolumeResponse* reply) override;
  grpc::Status NodeUnstageVolume(grpc::ServerContext* context,
                                 const v1::NodeUnstageVolumeRequest* request,
                                 v1::NodeUnstageVolumeResponse* reply) override;
  grpc::Status NodePublishVolume(grpc::ServerContext* context,
                                 const v1::NodePublishVolumeRequest* request,
                                 v1::NodePublishVolumeResponse* reply) override;
  grpc::Status NodeUnpublishVolume(grpc::ServerContext* context,
                                   const v1::NodeUnpublishVolumeRequest* request,
                                   v1::NodeUnpublishVolumeResponse* reply) override;
  grpc::Status NodeGetVolumeStats(grpc::ServerContext* context,
                                  const v1::NodeGetVolumeStatsRequest* request,
                                  v1::NodeGetVolumeStatsResponse* reply) override;
  grpc::Status NodeExpandVolume(grpc::ServerContext* context,
                                const v1::NodeExpandVolumeRequest* request,
                                v1::NodeExpandVolumeResponse* reply) override;

 private:
  const VolumeStore& store_;
  const MountTable& mounts_;
};

}  // namespace csi_shim::loop
