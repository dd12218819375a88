#include "conformance/rpc.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "csi.pb.h"
#include "model/options.h"

namespace csi_shim::conformance {
namespace {

using Fields = nlohmann::ordered_json;

Fields CapabilityOf(const VolumeRequest& request) {
  Fields capability = {{request.block ? "block" : "mount", Fields::object()},
                       {"access_mode", {{"mode", NameOf(request.access_mode)}}}};
  if (request.block) return capability;
  Fields& mount = capability["mount"];
  if (!request.fs_type.empty()) mount["fs_type"] = request.fs_type;
  if (!request.mount_flags.empty()) mount["mount_flags"] = request.mount_flags;
  if (request.mount_group) mount["volume_mount_group"] = std::to_string(*request.mount_group);
  return capability;
}

// As external-provisioner and external-snapshotter do with --extra-create-metadata.
void AddClaimNames(Rpc rpc, const std::string& claim, Fields& parameters) {
  if (claim.empty() || (rpc != Rpc::kCreate && rpc != Rpc::kSnapshot)) return;
  const std::string object = rpc == Rpc::kCreate ? "pvc" : "volumesnapshot";
  const std::string content = rpc == Rpc::kCreate ? "pv" : "volumesnapshotcontent";
  const StringMap names = {
      {object + "/name", claim}, {object + "/namespace", "default"}, {content + "/name", claim}};
  for (const auto& [key, name] : names) parameters.emplace("csi.storage.k8s.io/" + key, name);
}

// CSI gives a field one name and one meaning in all requests, so these serve any of them.
Fields EveryFieldFor(Rpc rpc, const Subject& subject) {
  const VolumeRequest& use = subject.request;
  const std::string source = subject.source_volumes.empty() ? "" : subject.source_volumes.front();
  const bool is_of_node = InfoOf(rpc).service == "Node";
  Fields fields = {{"name", subject.name},
                   {"volume_id", subject.id()},
                   {"snapshot_id", subject.id()},
                   {"group_snapshot_id", subject.id()},
                   {"snapshot_ids", subject.snapshots},
                   {"source_volume_id", source},
                   {"source_volume_ids", subject.source_volumes},
                   {"node_id", subject.node_id},
                   {"staging_target_path", subject.staging ? subject.staging->str() : ""},
                   {"target_path", subject.TargetText()},
                   {"volume_path", subject.TargetText()},
                   {"volume_publish_path", subject.TargetText()},
                   {"volume_capability", CapabilityOf(use)},
                   {"volume_capabilities", Fields::array({CapabilityOf(use)})},
                   {"readonly", is_of_node ? use.read_only : subject.attach_read_only},
                   {"volume_context", use.context},
                   {"publish_context", use.publish_context},
                   {"parameters", subject.parameters},
                   {"mutable_parameters", subject.mutable_parameters},
                   {"secrets", (is_of_node ? use.secrets : subject.controller_secrets).Reveal()},
                   {"starting_token", subject.page_token},
                   {"max_entries", subject.page_size},
                   {"capacity_range", {{"required_bytes", subject.bytes}}}};
  if (const auto own = subject.secrets_by_method.find(std::string(MethodOf(rpc)));
      own != subject.secrets_by_method.end())
    fields["secrets"].update(Fields(own->second.Reveal()));
  AddClaimNames(rpc, subject.claim, fields["parameters"]);
  if (subject.limit_bytes != 0) fields["capacity_range"]["limit_bytes"] = subject.limit_bytes;
  if (!source.empty()) fields["volume_content_source"]["volume"]["volume_id"] = source;
  if (!subject.snapshots.empty()) {
    fields["volume_content_source"]["snapshot"]["snapshot_id"] = subject.snapshots.front();
  }
  if (!subject.topology.empty()) {
    fields["accessible_topology"]["segments"] = subject.topology;
    // As external-provisioner does, and some drivers insist on.
    const Fields here = Fields::array({fields["accessible_topology"]});
    fields["accessibility_requirements"] = {{"requisite", here}, {"preferred", here}};
  }
  return fields;
}

std::string ShortPath(const std::string& path) {
  constexpr std::size_t kEnd = 70;
  if (path.size() <= 2 * kEnd) return ShellQuoted(path);
  return fmt::format("{}...{} ({} bytes)", path.substr(0, kEnd), path.substr(path.size() - kEnd),
                     path.size());
}

}  // namespace

RpcInfo InfoOf(Rpc rpc) {
  constexpr std::string_view kCreates = "CREATE_DELETE_VOLUME";
  constexpr std::string_view kAttaches = "PUBLISH_UNPUBLISH_VOLUME";
  constexpr std::string_view kStages = "STAGE_UNSTAGE_VOLUME";
  constexpr std::string_view kSnapshots = "CREATE_DELETE_SNAPSHOT";
  constexpr std::string_view kGroups = "CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT";
  static constexpr auto kInOrder = std::to_array<RpcInfo>({
      {"Controller", "CreateVolume", "create", "create.succeeds", kCreates},
      {"Controller", "ControllerPublishVolume", "attach", "attach.succeeds", kAttaches},
      {"Node", "NodeStageVolume", "stage", "stage.succeeds", kStages},
      {"Node", "NodePublishVolume", "publish", "publish.mounts"},
      {"Node", "NodeUnpublishVolume", "unpublish", "unpublish.unmounts"},
      {"Node", "NodeUnstageVolume", "unstage", "unstage.unmounts", kStages},
      {"Controller", "ControllerUnpublishVolume", "detach", "detach.succeeds", kAttaches},
      {"Controller", "DeleteVolume", "delete", "delete.succeeds", kCreates},
      {"Node", "NodeGetVolumeStats", "stats", "stats.succeeds", "GET_VOLUME_STATS"},
      {"Node", "NodeGetVolumeHealth", "health", "health.succeeds", "GET_VOLUME_HEALTH"},
      {"Controller", "ControllerExpandVolume", "expand-storage", "expand.capacity",
       "the controller's EXPAND_VOLUME"},
      {"Node", "NodeExpandVolume", "expand", "expand.grows", "the node's EXPAND_VOLUME"},
      {"Controller", "ValidateVolumeCapabilities", "validate", "validate.succeeds",
       "CONTROLLER_SERVICE"},
      {"Controller", "ControllerGetVolume", "get-volume", "get-volume.agrees", "GET_VOLUME"},
      {"Controller", "ControllerModifyVolume", "modify", "modify.succeeds", "MODIFY_VOLUME"},
      {"Controller", "CreateSnapshot", "snapshot", "snapshot.succeeds", kSnapshots},
      {"Controller", "DeleteSnapshot", "delete-snapshot", "snapshot.deletes", kSnapshots},
      {"Controller", "GetSnapshot", "get-snapshot", "snapshot.get", "GET_SNAPSHOT"},
      {"GroupController", "CreateVolumeGroupSnapshot", "group-snapshot", "group.succeeds", kGroups},
      {"GroupController", "DeleteVolumeGroupSnapshot", "delete-group", "group.deletes", kGroups},
      {"GroupController", "GetVolumeGroupSnapshot", "get-group", "group.get", kGroups},
      {"Controller", "ListVolumes", "list", "list.volumes", "LIST_VOLUMES"},
      {"Controller", "ListSnapshots", "list-snapshots", "list.snapshots", "LIST_SNAPSHOTS"},
      {"Controller", "GetCapacity", "capacity", "capacity.succeeds", "GET_CAPACITY"},
      {"Identity", "GetPluginInfo", "", "identity.info"},
      {"Identity", "GetPluginCapabilities", "", "identity.capabilities"},
      {"Identity", "Probe", "", "identity.probe"},
      {"Controller", "ControllerGetCapabilities", "", "controller.capabilities"},
      {"GroupController", "GroupControllerGetCapabilities", "", "group.capabilities",
       "GROUP_CONTROLLER_SERVICE"},
      {"Node", "NodeGetCapabilities", "", "node.capabilities"},
      {"Node", "NodeGetInfo", "", "node.info"},
  });
  return kInOrder.at(static_cast<std::size_t>(rpc));
}

const google::protobuf::MethodDescriptor& DescriptorOf(Rpc rpc) {
  const auto* service = csi::v1::ProbeRequest::descriptor()->file()->FindServiceByName(
      std::string(InfoOf(rpc).service));
  return *service->FindMethodByName(std::string(MethodOf(rpc)));
}

Rpc OppositeOf(Rpc step) {
  return static_cast<Rpc>(static_cast<int>(Rpc::kDelete) - static_cast<int>(step));
}

std::optional<Rpc> UndoOf(Rpc rpc) {
  if (rpc == Rpc::kSnapshot) return Rpc::kDeleteSnapshot;
  if (rpc == Rpc::kGroupSnapshot) return Rpc::kDeleteGroup;
  return IsForward(rpc) ? std::optional(OppositeOf(rpc)) : std::nullopt;
}

std::string RequestFor(Rpc rpc, const Subject& subject) {
  const Fields all = EveryFieldFor(rpc, subject);
  Fields request = Fields::object();
  for (const auto& [name, value] : all.items()) {
    // NOLINTNEXTLINE(readability-container-size-empty): to JSON, no string is empty.
    const bool is_set = !value.empty() && value != "" && value != 0 && value != false;
    if (is_set && name != subject.omitted_field &&
        DescriptorOf(rpc).input_type()->FindFieldByName(name) != nullptr) {
      request[name] = value;
    }
  }
  return request.dump(-1, ' ', false, Fields::error_handler_t::replace);
}

std::string DescribeCall(Rpc rpc, const Subject& subject) {
  std::vector<std::string> words = {std::string(MethodOf(rpc))};
  if (rpc >= Rpc::kList) return words.front();
  words.push_back(ShellQuoted(Makes(rpc) ? subject.name : subject.id()));
  if (rpc == Rpc::kAttach || rpc == Rpc::kDetach) {
    words.push_back("on " + ShellQuoted(subject.node_id));
  } else if (rpc == Rpc::kStage || rpc == Rpc::kUnstage) {
    words.push_back("at " + ShortPath(subject.staging.value_or(AbsolutePath()).str()));
  } else if (InfoOf(rpc).service == "Node") {
    words.push_back("at " + ShortPath(subject.TargetText()));
  }
  if (IsForward(rpc)) {
    const bool read_only = (rpc == Rpc::kPublish && subject.request.read_only) ||
                           (rpc == Rpc::kAttach && subject.attach_read_only);
    words.push_back(fmt::format("({}, {}{})",
                                subject.request.block             ? "block"
                                : subject.request.fs_type.empty() ? "mount"
                                                                  : subject.request.fs_type,
                                NameOf(subject.request.access_mode),
                                read_only ? ", readonly" : ""));
  }
  if (rpc == Rpc::kCreate && !(subject.source_volumes.empty() && subject.snapshots.empty()))
    words.push_back(
        "from " +
        ShellQuoted(
            (subject.snapshots.empty() ? subject.source_volumes : subject.snapshots).front()));
  if (rpc == Rpc::kExpandStorage || rpc == Rpc::kExpandOnNode)
    words.push_back(fmt::format("to {} bytes", subject.bytes));
  if (!subject.omitted_field.empty()) words.push_back("without " + subject.omitted_field);
  return Join(words, " ");
}

}  // namespace csi_shim::conformance
