#include "loop_driver/node_service.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "kernel_view/health.h"
#include "loop_driver/attaching.h"
#include "loop_driver/contents.h"
#include "loop_driver/image.h"
#include "loop_driver/mounting.h"
#include "loop_driver/status.h"
#include "os/system_host.h"

namespace csi_shim::loop {
namespace {

// NOT_FOUND unless the volume is staged or published there.
Result<Use> UseAt(const Presence& presence, const std::string& volume_path) {
  const auto live = CSI_TRY(presence.LiveUses());
  if (const auto path = AbsolutePath::Parse(volume_path)) {
    const auto found = std::ranges::find(live, *path, &Use::path);
    if (found != live.end()) return *found;
  }
  return Answer(grpc::NOT_FOUND, "volume {} is neither staged nor published at {}",
                presence.volume().name(), Quoted(volume_path));
}

void AddUsage(v1::NodeGetVolumeStatsResponse& reply, v1::VolumeUsage::Unit unit,
              std::uint64_t total, std::uint64_t used, std::uint64_t available) {
  v1::VolumeUsage& usage = *reply.add_usage();
  usage.set_unit(unit);
  usage.set_total(static_cast<std::int64_t>(total));
  usage.set_used(static_cast<std::int64_t>(used));
  usage.set_available(static_cast<std::int64_t>(available));
}

// Without its room, a write that the volume accepts can still be lost.
Result<void> CheckRoomBelow(const Volume& volume) {
  const bool is_full = !CheckRoom(volume.storage(), 1);
  const Description description = CSI_TRY(volume.ReadDescription());
  const bool is_loop = volume.backing() == Backing::kLoop;
  const std::int64_t unreserved = is_loop ? CSI_TRY(UnreservedBytes(volume.storage())) : 1;
  if (unreserved > 0 && is_loop && !description.is_thin) {
    return Failed(
        "{} of its room is not reserved, so a full disk would lose its writes; make room, then "
        "expand it to its size of {} bytes",
        FormatSize(unreserved), description.bytes);
  }
  return unreserved > 0 && is_full ? Failed("the disk under the volume is full") : Result<void>();
}

// For these two, an error is what is wrong with the volume.
Result<void> CheckCondition(const Presence& presence, const Use& use) {
  CSI_TRY(CheckRoomBelow(presence.volume()));
  const SystemHost host;
  const Kernel kernel = {presence.mounts(), host};
  const MountIdentity asked = {.read_only = use.read_only};
  const MountHealth health = VisibleHealth(kernel, CSI_TRY(OccupantOf(kernel, use.path)), &asked);
  if (!health.IsSound()) return Failed("{}", health.trouble);
  return {};
}

Result<void> Measure(const Presence& presence, const Use& use,
                     v1::NodeGetVolumeStatsResponse& reply) {
  if (use.block) {
    const Description description = CSI_TRY(presence.volume().ReadDescription());
    AddUsage(reply, v1::VolumeUsage::BYTES, description.bytes, 0, 0);
    return {};
  }
  struct statvfs space = {};
  if (statvfs(use.path.c_str(), &space) != 0) return OsError("measuring", use.path.str());
  AddUsage(reply, v1::VolumeUsage::BYTES, space.f_blocks * space.f_frsize,
           (space.f_blocks - space.f_bfree) * space.f_frsize, space.f_bavail * space.f_frsize);
  AddUsage(reply, v1::VolumeUsage::INODES, space.f_files, space.f_files - space.f_ffree,
           space.f_ffree);
  // An xfs that has shut down still answers statvfs.
  struct stat root = {};
  if (stat(use.path.c_str(), &root) != 0) return OsError("looking at", use.path.str());
  return {};
}

Result<void> GrowAt(const Presence& presence, const Use& use) {
  if (use.block || presence.volume().backing() == Backing::kDirectory) return {};
  // A target may be read-only where the staging mount is not.
  const auto live = CSI_TRY(presence.LiveUses());
  const auto staged = std::ranges::find(live, false, &Use::is_target);
  const auto mount = CSI_TRY(presence.MountAt(staged != live.end() ? staged->path : use.path));
  if (!mount) return Retry("{} was unmounted just now", use.path);
  return GrowContents(presence, *mount);
}

}  // namespace

grpc::Status NodeService::NodeGetCapabilities(grpc::ServerContext*,
                                              const v1::NodeGetCapabilitiesRequest*,
                                              v1::NodeGetCapabilitiesResponse* reply) {
  using Rpc = v1::NodeServiceCapability::RPC;
  for (const Rpc::Type type :
       {Rpc::STAGE_UNSTAGE_VOLUME, Rpc::GET_VOLUME_STATS, Rpc::EXPAND_VOLUME, Rpc::VOLUME_CONDITION,
        Rpc::SINGLE_NODE_MULTI_WRITER, Rpc::VOLUME_MOUNT_GROUP}) {
    reply->add_capabilities()->mutable_rpc()->set_type(type);
  }
  return grpc::Status::OK;
}

grpc::Status NodeService::NodeGetInfo(grpc::ServerContext*, const v1::NodeGetInfoRequest*,
                                      v1::NodeGetInfoResponse* reply) {
  reply->set_node_id(ThisNodeId());
  return grpc::Status::OK;
}

grpc::Status NodeService::NodeStageVolume(grpc::ServerContext* context,
                                          const v1::NodeStageVolumeRequest* request,
                                          v1::NodeStageVolumeResponse*) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    const auto staging =
        CSI_TRY(RequirePath(request->staging_target_path(), "staging_target_path"));
    const Access access = CSI_TRY(RequireAccess(request->volume_capability()));
    return WithVolume(
        store_, mounts_, request->volume_id(), *context,
        [&](const Presence& presence, const Call&) { return Stage(presence, staging, access); });
  });
}

grpc::Status NodeService::NodeUnstageVolume(grpc::ServerContext* context,
                                            const v1::NodeUnstageVolumeRequest* request,
                                            v1::NodeUnstageVolumeResponse*) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    const auto staging =
        CSI_TRY(RequirePath(request->staging_target_path(), "staging_target_path"));
    return WithVolume(
        store_, mounts_, request->volume_id(), *context,
        [&](const Presence& presence, const Call&) { return Unstage(presence, staging); });
  });
}

grpc::Status NodeService::NodePublishVolume(grpc::ServerContext* context,
                                            const v1::NodePublishVolumeRequest* request,
                                            v1::NodePublishVolumeResponse*) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    Publication publication{.read_only = request->readonly()};
    publication.target = CSI_TRY(RequirePath(request->target_path(), "target_path"));
    publication.access = CSI_TRY(RequireAccess(request->volume_capability()));
    if (request->staging_target_path().empty()) {
      return Refused("staging_target_path is required").WithHint("stage the volume first");
    }
    publication.staging =
        CSI_TRY(RequirePath(request->staging_target_path(), "staging_target_path"));
    return WithVolume(store_, mounts_, request->volume_id(), *context,
                      [&](const Presence& presence, const Call& call) {
                        return Publish(presence, publication, call);
                      });
  });
}

grpc::Status NodeService::NodeUnpublishVolume(grpc::ServerContext* context,
                                              const v1::NodeUnpublishVolumeRequest* request,
                                              v1::NodeUnpublishVolumeResponse*) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    const auto target = CSI_TRY(RequirePath(request->target_path(), "target_path"));
    return WithVolume(
        store_, mounts_, request->volume_id(), *context,
        [&](const Presence& presence, const Call&) { return Unpublish(presence, target); });
  });
}

grpc::Status NodeService::NodeGetVolumeStats(grpc::ServerContext*,
                                             const v1::NodeGetVolumeStatsRequest* request,
                                             v1::NodeGetVolumeStatsResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    CSI_TRY(Require(!request->volume_path().empty(), "volume_path"));
    const Volume volume = CSI_TRY(store_.Get(request->volume_id()));
    const Presence presence = CSI_TRY(Presence::Of(volume, mounts_));
    const Use use = CSI_TRY(UseAt(presence, request->volume_path()));
    Result<void> measured = Measure(presence, use, *reply);
    if (measured) measured = CheckCondition(presence, use);
    v1::VolumeCondition& condition = *reply->mutable_volume_condition();
    condition.set_abnormal(!measured);
    condition.set_message(measured ? "healthy" : Printable(measured.error().message));
    return {};
  });
}

grpc::Status NodeService::NodeExpandVolume(grpc::ServerContext* context,
                                           const v1::NodeExpandVolumeRequest* request,
                                           v1::NodeExpandVolumeResponse* reply) {
  return Respond([&]() -> Result<void> {
    CSI_TRY(Require(!request->volume_id().empty(), "volume_id"));
    CSI_TRY(Require(!request->volume_path().empty(), "volume_path"));
    const auto expand = [&](const Presence& presence, const Call&) -> Result<void> {
      const Use use = CSI_TRY(UseAt(presence, request->volume_path()));
      const std::int64_t bytes = CSI_TRY(presence.volume().ReadDescription()).bytes;
      if (request->capacity_range().required_bytes() > bytes) {
        return Answer(grpc::OUT_OF_RANGE, "volume {} has only {}: expand its storage first",
                      request->volume_id(), FormatSize(bytes));
      }
      reply->set_capacity_bytes(bytes);
      return GrowAt(presence, use);
    };
    return WithVolume(store_, mounts_, request->volume_id(), *context, expand);
  });
}

}  // namespace csi_shim::loop
