#include <sys/mount.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "base/text.h"
#include "conformance/driver/exchange.h"

namespace csi_shim::test {
namespace {

namespace fs = std::filesystem;
using Next = std::function<Status()>;

Status Lacking() { return {grpc::INVALID_ARGUMENT, "a field is missing or wrong"}; }
Status NoSuchThing() { return {grpc::NOT_FOUND, "there is none"}; }
Status NameTaken() { return {grpc::ALREADY_EXISTS, "the name is taken"}; }

std::string WordIn(const AbsolutePath& file) {
  std::string word;
  std::ifstream(file.str()) >> word;
  return word;
}

void KeepWord(const AbsolutePath& file, const std::string& word) {
  fs::create_directories(file.Parent().str());
  std::ofstream(file.str()) << word;
}

bool KnowsAll(const google::protobuf::Map<std::string, std::string>& mutable_parameters) {
  return mutable_parameters.size() == mutable_parameters.count("tier");
}

Status DescribeSnapshot(const Exchange& call, const std::string& id, v1::Snapshot& snapshot) {
  if (id.empty()) return Lacking();
  const std::string source = WordIn(call.SnapshotPath(id) / "source");
  if (source.empty()) return NoSuchThing();
  snapshot.set_snapshot_id(id);
  snapshot.set_source_volume_id(source);
  snapshot.mutable_creation_time()->set_seconds(1);
  snapshot.set_ready_to_use(true);
  return Status::OK;
}

Status CopyToSnapshot(const Exchange& call, const std::string& name, const std::string& source) {
  if (name.empty() || source.empty()) return Lacking();
  const std::string earlier = WordIn(call.SnapshotPath(name) / "source");
  if (!earlier.empty()) return earlier == source ? Status::OK : NameTaken();
  if (!fs::exists(call.DataOf(source).str())) return NoSuchThing();
  KeepWord(call.SnapshotPath(name) / "source", source);
  fs::copy(call.DataOf(source).str(), (call.SnapshotPath(name) / "data").str(),
           fs::copy_options::recursive);
  return Status::OK;
}

Status ListSnapshotsOf(const Exchange& call) {
  const auto& request = call.In<v1::ListSnapshotsRequest>();
  auto& reply = call.Out<v1::ListSnapshotsResponse>();
  const auto first =
      ParseInteger<int>(request.starting_token().empty() ? "0" : request.starting_token());
  if (!first) return {grpc::ABORTED, "a bad token"};
  std::error_code missing;
  int position = 0;
  for (const fs::path& path : std::set<fs::path>(
           fs::directory_iterator((call.directory / "snapshots").str(), missing), {})) {
    v1::Snapshot one;
    DescribeSnapshot(call, path.filename(), one);
    if ((!request.snapshot_id().empty() && request.snapshot_id() != one.snapshot_id()) ||
        (!request.source_volume_id().empty() &&
         request.source_volume_id() != one.source_volume_id()) ||
        position++ < *first) {
      continue;
    }
    if (request.max_entries() > 0 && reply.entries_size() == request.max_entries()) {
      reply.set_next_token(std::to_string(position - 1));
      break;
    }
    *reply.add_entries()->mutable_snapshot() = one;
  }
  return Status::OK;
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
  for (const std::string& member : MembersOf(call, id))
    DescribeSnapshot(call, member, *group.add_snapshots());
  group.set_group_snapshot_id(id);
  group.mutable_creation_time()->set_seconds(1);
  group.set_ready_to_use(true);
  return group.snapshots().empty() ? NoSuchThing() : Status::OK;
}

Status CopyToGroup(const Exchange& call) {
  const auto& request = call.In<v1::CreateVolumeGroupSnapshotRequest>();
  if (request.name().empty() || request.source_volume_ids().empty()) return Lacking();
  for (int i = 0; i < request.source_volume_ids_size(); ++i) {
    Status status =
        CopyToSnapshot(call, fmt::format("{}.{}", request.name(), i), request.source_volume_ids(i));
    if (!status.ok()) return status;
  }
  return DescribeGroup(call, request.name(),
                       *call.Out<v1::CreateVolumeGroupSnapshotResponse>().mutable_group_snapshot());
}

Status CreateWithContent(const Exchange& call, const Next& next) {
  auto& request = call.In<v1::CreateVolumeRequest>();
  const v1::CreateVolumeRequest asked = request;
  if (!KnowsAll(asked.mutable_parameters())) return Lacking();
  for (const v1::Topology& place : asked.accessibility_requirements().requisite()) {
    if (place.segments().at("zone") != "a") return {grpc::RESOURCE_EXHAUSTED, "no such zone"};
  }
  if (asked.name().empty()) return next();
  const auto& source = asked.volume_content_source();
  const std::string origin = source.snapshot().snapshot_id() + source.volume().volume_id();
  const bool is_new = !fs::exists(call.DataOf(asked.name()).str());
  const AbsolutePath note = call.directory / "origins" / asked.name();
  if (!is_new && WordIn(note) != origin) return NameTaken();
  const fs::path from =
      origin.empty()
          ? ""
          : (source.has_volume() ? call.DataOf(origin) : call.SnapshotPath(origin) / "data").str();
  if (!origin.empty() && !fs::exists(from)) return NoSuchThing();
  request.clear_volume_content_source();
  request.mutable_mutable_parameters()->clear();
  Status status = next();
  request = asked;
  if (!status.ok()) return status;
  KeepWord(note, origin);
  if (is_new && !origin.empty())
    fs::copy(from, call.DataOf(asked.name()).str(), fs::copy_options::recursive);
  v1::Volume& volume = *call.Out<v1::CreateVolumeResponse>().mutable_volume();
  if (!origin.empty()) *volume.mutable_content_source() = source;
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
    for (const auto type : {Rpc::GET_CAPACITY, Rpc::CREATE_DELETE_SNAPSHOT, Rpc::LIST_SNAPSHOTS,
                            Rpc::GET_SNAPSHOT, Rpc::CLONE_VOLUME, Rpc::MODIFY_VOLUME}) {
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
  if (call.Is(kCreate)) return CreateWithContent(call, next);
  if (call.Is(kHealth)) return ReportHealth(call);
  if ((call.Is(kPublish) || call.Is(kUnpublish)) && call.id().starts_with("csi-"))
    return ServeInline(call);
  if (call.Is(kListSnapshots)) return ListSnapshotsOf(call);
  if (call.Is(kGroupSnapshot)) return CopyToGroup(call);
  if (call.Is(kSnapshot)) {
    Status status = CopyToSnapshot(call, call.Get("name"), call.Get("source_volume_id"));
    if (!status.ok()) return status;
    return DescribeSnapshot(call, call.Get("name"),
                            *call.Out<v1::CreateSnapshotResponse>().mutable_snapshot());
  }
  const std::string id = call.Get("snapshot_id") + call.Get("group_snapshot_id");
  if (call.Is(kGetSnapshot))
    return DescribeSnapshot(call, id, *call.Out<v1::GetSnapshotResponse>().mutable_snapshot());
  if (call.Is(kGetGroup))
    return DescribeGroup(call, id,
                         *call.Out<v1::GetVolumeGroupSnapshotResponse>().mutable_group_snapshot());
  if (call.Is(kDeleteSnapshot) || call.Is(kDeleteGroup)) {
    if (id.empty()) return Lacking();
    for (const std::string& one : call.Is(kDeleteGroup) ? MembersOf(call, id) : std::vector{id})
      fs::remove_all(call.SnapshotPath(one).str());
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
