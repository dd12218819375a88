#include "loop_driver/controller_service.h"

#include <algorithm>

#include "base/text.h"
#include "loop_driver/attaching.h"
#include "loop_driver/provisioning.h"
#include "loop_driver/status.h"

namespace csi_shim::loop {
namespace {

SizeRange RangeOf(const v1::CapacityRange& range) {
  return {range.required_bytes(), range.limit_bytes()};
}

Result<std::vector<Access>> RequireAccesses(
    const google::protobuf::RepeatedPtrField<v1::VolumeCapability>& capabilities) {
  CSI_TRY(Require(!capabilities.empty(), "volume_capabilities"));
  std::vector<Access> accesses;
  for (const v1::VolumeCapability& capability : capabilities) {
    accesses.push_back(CSI_TRY(RequireAccess(capability)));
  }
  return accesses;
}

// Fills in an entry of ListVolumes, or the reply of ControllerGetVolume. Damage to one volume is
// its condition, and fails no listing.
template <typename Entry>
Result<void> DescribeInto(Entry& entry, const Volume& volume, LoopTable& devices) {
  const auto description = volume.ReadDescription();
  entry.mutable_volume()->set_volume_id(volume.name());
  entry.mutable_volume()->set_capacity_bytes(description ? description->bytes : 0);
  if (const auto node = CSI_TRY(AttachedNode(volume, devices))) {
    entry.mutable_status()->add_published_node_ids(*node);
  }
  v1::VolumeCondition& condition = *entry.mutable_status()->mutable_volume_condition();
  condition.set_abnormal(!description);
  condition.set_message(description ? "healthy" : Printable(Describe(description.error())));
  return {};
}

Result<void> CheckUsableAs(const Volume& volume, const std::vector<Access>& accesses,
                           const StringMap& parameters) {
  const auto backing = CSI_TRY(ReadParameters(parameters)).backing;
  if (backing && backing != volume.backing()) return Refused("it has another backing");
  const Description description = CSI_TRY(volume.ReadDescription());
  for (const Access& access : accesses) {
    CSI_TRY(CheckSupported(access, volume.backing()));
    if (description.has_data && !description.fs_type.empty() && !access.fs_type.empty() &&
        access.fs_type != description.fs_type) {
      return Refused("it holds {}, not {}", description.fs_type, access.fs_type);
    }
  }
  return {};
}

}  // namespace

grpc::Status ControllerService::ControllerGetCapabilities(
    grpc::ServerContext*, const v1::ControllerGetCapabilitiesRequest*,
    v1::ControllerGetCapabilitiesResponse* reply) {
  using Rpc = v1::ControllerServiceCapability::RPC;
  for (const Rpc::Type type :
       {Rpc::CREATE_DELETE_VOLUME, Rpc::PUBLISH_UNPUBLISH_VOLUME, Rpc::LIST_VOLUMES,
        Rpc::LIST_VOLUMES_PUBLISHED_NODES, Rpc::GET_VOLUME, Rpc::VOLUME_CONDITION,
        Rpc::EXPAND_VOLUME, Rpc::SINGLE_NODE_MULTI_WRITER, Rpc::CREATE_DELETE_SNAPSHOT,
        Rpc::LIST_SNAPSHOTS, Rpc::GET_SNAPSHOT, Rpc::CLONE_VOLUME}) {
    reply->add_capabilities()->mutable_rpc()->set_type(type);
  }
  return grpc::Status::OK;
}

grpc::Status ControllerService::CreateVolume(grpc::ServerContext* context,
                                             const v1::CreateVolumeRequest* request,
                                             v1::CreateVolumeResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->name().empty(), "name"));
    const auto accesses = CSI_TRY(RequireAccesses(request->volume_capabilities()));
    if (!request->mutable_parameters().empty())
      return Usage("mutable parameters are not supported");
    const StringMap parameters(request->parameters().begin(), request->parameters().end());
    Order order = CSI_TRY(
        MakeOrder(request->name(), RangeOf(request->capacity_range()), accesses, parameters));
    const v1::VolumeContentSource& source = request->volume_content_source();
    order.description.source_volume = source.volume().volume_id();
    order.description.source_snapshot = source.snapshot().snapshot_id();
    const bool is_copy = request->has_volume_content_source();
    CSI_TRY(Require(!is_copy || !source.volume().volume_id().empty() ||
                        !source.snapshot().snapshot_id().empty(),
                    "the id of the content source"));
    CSI_TRY(store_.Prepare());
    return WithLock(store_, order.name, *context, [&](const Call& call) -> Result<void> {
      const std::int64_t bytes = CSI_TRY(Provision(store_, mounts_, order, call));
      if (is_copy) *reply->mutable_volume()->mutable_content_source() = source;
      reply->mutable_volume()->set_volume_id(order.name);
      reply->mutable_volume()->set_capacity_bytes(bytes);
      return {};
    });
  });
}

grpc::Status ControllerService::DeleteVolume(grpc::ServerContext* context,
                                             const v1::DeleteVolumeRequest* request,
                                             v1::DeleteVolumeResponse*) {
  return Respond([&]() -> Result<void> {
    const std::string& name = request->volume_id();
    CSI_TRY(Require(!name.empty(), "volume_id"));
    if (!CheckVolumeName(name) || !CSI_TRY(store_.Exists())) return {};
    return WithLock(store_, name, *context, [&](const Call&) -> Result<void> {
      if (const auto volume = CSI_TRY(store_.Find(name))) {
        const Presence presence = CSI_TRY(Presence::Of(*volume, mounts_));
        CSI_TRY(CheckDeletable(presence));
      }
      return store_.Delete(name);
    });
  });
}

grpc::Status ControllerService::ControllerPublishVolume(
    grpc::ServerContext* context, const v1::ControllerPublishVolumeRequest* request,
    v1::ControllerPublishVolumeResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    CSI_TRY(Require(!request->node_id().empty(), "node_id"));
    const Access access = CSI_TRY(RequireAccess(request->volume_capability()));
    if (request->readonly()) return Usage("readonly needs PUBLISH_READONLY, which is not offered");
    const auto attach = [&](const Presence& presence, const Call&) -> Result<void> {
      if (request->node_id() != ThisNodeId()) {
        return Answer(grpc::NOT_FOUND, "there is no node {}: this driver serves only {}",
                      Quoted(request->node_id()), ThisNodeId());
      }
      if (auto supported = CheckSupported(access, presence.volume().backing()); !supported) {
        return supported.error().As(ErrorCode::kUsage);
      }
      if (const auto device = CSI_TRY(Attach(presence))) {
        (*reply->mutable_publish_context())["device"] = device->path.str();
      }
      return {};
    };
    return WithVolume(store_, mounts_, request->volume_id(), *context, attach);
  });
}

grpc::Status ControllerService::ControllerUnpublishVolume(
    grpc::ServerContext* context, const v1::ControllerUnpublishVolumeRequest* request,
    v1::ControllerUnpublishVolumeResponse*) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    if (!CSI_TRY(store_.Find(request->volume_id()))) return {};
    return WithVolume(store_, mounts_, request->volume_id(), *context,
                      [&](const Presence& presence, const Call&) {
                        return Detach(presence, request->node_id());
                      });
  });
}

grpc::Status ControllerService::ValidateVolumeCapabilities(
    grpc::ServerContext*, const v1::ValidateVolumeCapabilitiesRequest* request,
    v1::ValidateVolumeCapabilitiesResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    const auto accesses = CSI_TRY(RequireAccesses(request->volume_capabilities()));
    const Volume volume = CSI_TRY(store_.Get(request->volume_id()));
    const StringMap parameters(request->parameters().begin(), request->parameters().end());
    if (auto usable = CheckUsableAs(volume, accesses, parameters); !usable) {
      if (usable.error().code == ErrorCode::kFailed) return usable;
      reply->set_message(Describe(usable.error()));
      return {};
    }
    *reply->mutable_confirmed()->mutable_volume_capabilities() = request->volume_capabilities();
    *reply->mutable_confirmed()->mutable_volume_context() = request->volume_context();
    *reply->mutable_confirmed()->mutable_parameters() = request->parameters();
    return {};
  });
}

grpc::Status ControllerService::ListVolumes(grpc::ServerContext*,
                                            const v1::ListVolumesRequest* request,
                                            v1::ListVolumesResponse* reply) {
  return Respond([&]() -> Result<void> {
    LoopTable devices;
    const auto list = [&](const Volume& volume) {
      return DescribeInto(*reply->add_entries(), volume, devices);
    };
    reply->set_next_token(CSI_TRY(ListPage(
        store_, request->starting_token(), request->max_entries(),
        [](const Volume&) { return true; }, list)));
    return {};
  });
}

grpc::Status ControllerService::ControllerGetVolume(grpc::ServerContext*,
                                                    const v1::ControllerGetVolumeRequest* request,
                                                    v1::ControllerGetVolumeResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    const Volume volume = CSI_TRY(store_.Get(request->volume_id()));
    LoopTable devices;
    return DescribeInto(*reply, volume, devices);
  });
}

grpc::Status ControllerService::ControllerExpandVolume(
    grpc::ServerContext* context, const v1::ControllerExpandVolumeRequest* request,
    v1::ControllerExpandVolumeResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    CSI_TRY(Require(request->has_capacity_range(), "capacity_range"));
    const auto expand = [&](const Presence& presence, const Call&) -> Result<void> {
      reply->set_capacity_bytes(CSI_TRY(Expand(presence, RangeOf(request->capacity_range()))));
      reply->set_node_expansion_required(presence.volume().backing() == Backing::kLoop &&
                                         !request->volume_capability().has_block());
      return {};
    };
    return WithVolume(store_, mounts_, request->volume_id(), *context, expand);
  });
}

}  // namespace csi_shim::loop
