#include <sys/mount.h>

#include <filesystem>

#include "conformance/driver/exchange.h"

namespace csi_shim::test {
namespace {

namespace fs = std::filesystem;
using Next = std::function<Status()>;

Status Lacking() { return {grpc::INVALID_ARGUMENT, "a field is missing or wrong"}; }
Status NoSuchThing() { return {grpc::NOT_FOUND, "there is none"}; }
bool KnowsAll(const google::protobuf::Map<std::string, std::string>& mutable_parameters) {
  return mutable_parameters.size() == mutable_parameters.count("tier");
}

// A group is its members, "<group>.0" and so on.
std::vector<std::string> MembersOf(const Exchange& call, const std::string& group) {
  std::vector<std::string> members;
  while (fs::exists(call.SnapshotPath(fmt::format("{}.{}", group, members.size())).str())) {
    members.push_back(fmt::format("{}.{}", group, members.size()));
  }
  return members;
}

Status DescribeGroup(const Exchange& call, const std::string& id, v1::VolumeGroupSnapshot& group) {
  if (id.empty()) return Lacking();
  for (const std::string& member : MembersOf(call, id)) {
    v1::GetSnapshotRequest request;
    v1::GetSnapshotResponse reply;
    request.set_snapshot_id(member);
    call.controller.GetSnapshot(&call.context, &request, &reply);
    *group.add_snapshots() = reply.snapshot();
  }
  group.set_group_snapshot_id(id);
  group.mutable_creation_time()->set_seconds(1);
  group.set_ready_to_use(true);
  return group.snapshots().empty() ? NoSuchThing() : Status::OK;
}

Status CopyToGroup(const Exchange& call) {
  const auto& request = call.In<v1::CreateVolumeGroupSnapshotRequest>();
  if (request.name().empty() || request.source_volume_ids().empty()) return Lacking();
  for (int i = 0; i < request.source_volume_ids_size(); ++i) {
    v1::CreateSnapshotRequest member;
    v1::CreateSnapshotResponse made;
    member.set_name(fmt::format("{}.{}", request.name(), i));
    member.set_source_volume_id(request.source_volume_ids(i));
    Status status = call.controller.CreateSnapshot(&call.context, &member, &made);
    if (!status.ok()) return status;
  }
  return DescribeGroup(call, request.name(),
                       *call.Out<v1::CreateVolumeGroupSnapshotResponse>().mutable_group_snapshot());
}

Status CreateWithTopology(const Exchange& call, const Next& next) {
  auto& request = call.In<v1::CreateVolumeRequest>();
  const v1::CreateVolumeRequest asked = request;
  if (!KnowsAll(asked.mutable_parameters())) return Lacking();
  for (const v1::Topology& place : asked.accessibility_requirements().requisite()) {
    if (place.segments().at("zone") != "a") return {grpc::RESOURCE_EXHAUSTED, "no such zone"};
  }
  request.mutable_mutable_parameters()->clear();
  Status status = next();
  request = asked;
  if (!status.ok()) return status;
  v1::Volume& volume = *call.Out<v1::CreateVolumeResponse>().mutable_volume();
  (*volume.add_accessible_topology()->mutable_segments())["zone"] = "a";
  return status;
}

Status ReportHealth(const Exchange& call) {
  v1::NodeGetVolumeStatsRequest request;
  v1::NodeGetVolumeStatsResponse stats;
  request.set_volume_id(call.id());
  request.set_volume_path(call.Get("volume_publish_path"));
  return call.node.NodeGetVolumeStats(&call.context, &request, &stats);
}

Status ServeInline(const Exchange& call) {
  if (call.Is(kUnpublish)) {
    umount(call.path().c_str());
    rmdir(call.path().c_str());
  } else if (!call.IsMounted()) {
    fs::create_directory(call.path());
    mount("inline", call.path().c_str(), "tmpfs", 0, nullptr);
  }
  return Status::OK;
}

Status AddCapabilities(const Exchange& call, const Next& next) {
  using Service = v1::PluginCapability::Service;
  using Rpc = v1::ControllerServiceCapability::RPC;
  if (call.Is("GroupControllerGetCapabilities")) {
    call.Out<v1::GroupControllerGetCapabilitiesResponse>()
        .add_capabilities()
        ->mutable_rpc()
        ->set_type(
            v1::GroupControllerServiceCapability::RPC::CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT);
    return Status::OK;
  }
  if (call.Is("GetPluginCapabilities")) {
    for (const auto type :
         {Service::GROUP_CONTROLLER_SERVICE, Service::VOLUME_ACCESSIBILITY_CONSTRAINTS}) {
      call.Out<v1::GetPluginCapabilitiesResponse>().add_capabilities()->mutable_service()->set_type(
          type);
    }
  } else if (call.Is("ControllerGetCapabilities")) {
    for (const auto type : {Rpc::GET_CAPACITY, Rpc::MODIFY_VOLUME}) {
      call.Out<v1::ControllerGetCapabilitiesResponse>().add_capabilities()->mutable_rpc()->set_type(
          type);
    }
  } else if (call.Is("NodeGetCapabilities")) {
    call.Out<v1::NodeGetCapabilitiesResponse>().add_capabilities()->mutable_rpc()->set_type(
        v1::NodeServiceCapability::RPC::GET_VOLUME_HEALTH);
  } else if (call.Is("NodeGetInfo")) {
    (*call.Out<v1::NodeGetInfoResponse>()
          .mutable_accessible_topology()
          ->mutable_segments())["zone"] = "a";
  }
  return next();
}

Status ServeTheRest(const Exchange& call, const Next& next) {
  if (call.Is(kCreate)) return CreateWithTopology(call, next);
  if (call.Is(kHealth)) return ReportHealth(call);
  if ((call.Is(kPublish) || call.Is(kUnpublish)) && call.id().starts_with("csi-"))
    return ServeInline(call);

  if (call.Is(kGroupSnapshot)) return CopyToGroup(call);
  const std::string id = call.Get("group_snapshot_id");
  if (call.Is(kGetGroup))
    return DescribeGroup(call, id,
                         *call.Out<v1::GetVolumeGroupSnapshotResponse>().mutable_group_snapshot());
  if (call.Is(kDeleteGroup)) {
    if (id.empty()) return Lacking();
    for (const std::string& one : MembersOf(call, id)) fs::remove_all(call.SnapshotPath(one).str());
    return Status::OK;
  }
  if (call.Is(kModify)) {
    if (call.id().empty() ||
        !KnowsAll(call.In<v1::ControllerModifyVolumeRequest>().mutable_parameters()))
      return Lacking();
    return fs::exists(call.data().str()) ? Status::OK : NoSuchThing();
  }
  if (!call.Is("GetCapacity")) return AddCapabilities(call, next);
  call.Out<v1::GetCapacityResponse>().set_available_capacity(std::int64_t{1} << 40U);
  return Status::OK;
}

}  // namespace

Behaviour WithEveryCapability(Behaviour behaviour) {
  return [behaviour = std::move(behaviour)](Exchange& call) {
    call.forward = [&call, next = call.forward] { return ServeTheRest(call, next); };
    return behaviour(call);
  };
}

}  // namespace csi_shim::test
