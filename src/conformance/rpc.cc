#include "conformance/rpc.h"

#include "base/text.h"
#include "csi/requests.h"
#include "volume/options.h"

namespace csi_shim::conformance {
namespace {

using google::protobuf::Message;

// CSI gives a field one name and one meaning in all requests, so this fills in whichever `Request`
// has.
template <typename Request>
std::unique_ptr<Request> Filled(const Subject& subject, const Secrets& secrets) {
  auto made = std::make_unique<Request>();
  Request& out = *made;
  const VolumeRequest& in = subject.request;
  if constexpr (requires { out.volume_id(); }) out.set_volume_id(subject.id());
  if constexpr (requires { out.node_id(); }) out.set_node_id(subject.node_id);
  if constexpr (requires { out.target_path(); }) out.set_target_path(subject.TargetText());
  if constexpr (requires { out.volume_path(); }) out.set_volume_path(subject.TargetText());
  if constexpr (requires { out.secrets(); }) Fill(out.mutable_secrets(), secrets.Reveal());
  if constexpr (requires { out.volume_context(); }) Fill(out.mutable_volume_context(), in.context);
  if constexpr (requires { out.publish_context(); }) {
    Fill(out.mutable_publish_context(), in.publish_context);
  }
  if constexpr (requires { out.staging_target_path(); }) {
    if (subject.staging) out.set_staging_target_path(subject.staging->str());
  }
  if constexpr (requires { out.volume_capability(); }) {
    Fill(out.mutable_volume_capability(), in);
  }
  if constexpr (requires { out.capacity_range(); }) {
    out.mutable_capacity_range()->set_required_bytes(subject.bytes);
  }
  return made;
}

std::unique_ptr<Message> CreateRequestFor(const Subject& subject) {
  auto request = Filled<csi::v1::CreateVolumeRequest>(subject, subject.controller_secrets);
  request->set_name(subject.name);
  Fill(request->add_volume_capabilities(), subject.request);
  Fill(request->mutable_parameters(), subject.parameters);
  if (!subject.topology.empty()) {
    Fill(request->mutable_accessibility_requirements()->add_requisite()->mutable_segments(),
         subject.topology);
  }
  return request;
}

std::unique_ptr<Message> WholeRequestFor(Rpc rpc, const Subject& subject) {
  namespace v1 = csi::v1;
  const Secrets& of_node = subject.request.secrets;
  const Secrets& of_controller = subject.controller_secrets;
  switch (rpc) {
    case Rpc::kCreate:
      return CreateRequestFor(subject);
    case Rpc::kAttach: {
      auto request = Filled<v1::ControllerPublishVolumeRequest>(subject, of_controller);
      request->set_readonly(subject.attach_read_only);
      return request;
    }
    case Rpc::kStage:
      return Filled<v1::NodeStageVolumeRequest>(subject, of_node);
    case Rpc::kPublish: {
      auto request = Filled<v1::NodePublishVolumeRequest>(subject, of_node);
      request->set_readonly(subject.request.read_only);
      return request;
    }
    case Rpc::kUnpublish:
      return Filled<v1::NodeUnpublishVolumeRequest>(subject, of_node);
    case Rpc::kUnstage:
      return Filled<v1::NodeUnstageVolumeRequest>(subject, of_node);
    case Rpc::kDetach:
      return Filled<v1::ControllerUnpublishVolumeRequest>(subject, of_controller);
    case Rpc::kDelete:
      return Filled<v1::DeleteVolumeRequest>(subject, of_controller);
    case Rpc::kStats:
      return Filled<v1::NodeGetVolumeStatsRequest>(subject, of_node);
    case Rpc::kExpandStorage:
      return Filled<v1::ControllerExpandVolumeRequest>(subject, of_controller);
    case Rpc::kExpandOnNode:
      return Filled<v1::NodeExpandVolumeRequest>(subject, of_node);
    case Rpc::kList: {
      auto request = std::make_unique<v1::ListVolumesRequest>();
      request->set_starting_token(subject.page_token);
      return request;
    }
    default:  // The rest have no fields, and so are all alike on the wire.
      return std::make_unique<v1::ProbeRequest>();
  }
}

std::string ShortPath(const std::string& path) {
  constexpr std::size_t kEnd = 70;
  if (path.size() <= 2 * kEnd) return ShellQuoted(path);
  return fmt::format("{}...{} ({} bytes)", path.substr(0, kEnd), path.substr(path.size() - kEnd),
                     path.size());
}

}  // namespace

RpcInfo InfoOf(Rpc rpc) {
  constexpr std::array<RpcInfo, 18> kInOrder = {{
      {"Controller", "CreateVolume", "create", "create.succeeds"},
      {"Controller", "ControllerPublishVolume", "attach", "attach.succeeds"},
      {"Node", "NodeStageVolume", "stage", "stage.succeeds"},
      {"Node", "NodePublishVolume", "publish", "publish.mounts"},
      {"Node", "NodeUnpublishVolume", "unpublish", "unpublish.unmounts"},
      {"Node", "NodeUnstageVolume", "unstage", "unstage.unmounts"},
      {"Controller", "ControllerUnpublishVolume", "detach", "detach.succeeds"},
      {"Controller", "DeleteVolume", "delete", "delete.succeeds"},
      {"Node", "NodeGetVolumeStats", "stats", "stats.agree"},
      {"Controller", "ControllerExpandVolume", "expand", "expand.grows"},
      {"Node", "NodeExpandVolume", "expand", "expand.grows"},
      {"Controller", "ListVolumes", "list", "attach.listed"},
      {"Identity", "GetPluginInfo", "", "identity.info"},
      {"Identity", "GetPluginCapabilities", "", "identity.capabilities"},
      {"Identity", "Probe", "", "identity.probe"},
      {"Controller", "ControllerGetCapabilities", "", "controller.capabilities"},
      {"Node", "NodeGetCapabilities", "", "node.capabilities"},
      {"Node", "NodeGetInfo", "", "node.info"},
  }};
  return kInOrder.at(static_cast<std::size_t>(rpc));
}

Rpc OppositeOf(Rpc step) {
  return static_cast<Rpc>(static_cast<int>(Rpc::kDelete) - static_cast<int>(step));
}

std::unique_ptr<Message> RequestFor(Rpc rpc, const Subject& subject) {
  auto request = WholeRequestFor(rpc, subject);
  if (const auto* field = request->GetDescriptor()->FindFieldByName(subject.omitted_field)) {
    request->GetReflection()->ClearField(request.get(), field);
  }
  return request;
}

std::string DescribeCall(Rpc rpc, const Subject& subject) {
  std::vector<std::string> words = {std::string(MethodOf(rpc))};
  if (rpc >= Rpc::kList) return words.front();
  words.push_back(ShellQuoted(rpc == Rpc::kCreate ? subject.name : subject.id()));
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
    words.push_back(fmt::format("({}, {}{})", subject.request.block ? "block" : "mount",
                                NameOf(subject.request.access_mode),
                                read_only ? ", readonly" : ""));
  }
  if (!subject.omitted_field.empty()) words.push_back("without " + subject.omitted_field);
  return Join(words, " ");
}

}  // namespace csi_shim::conformance
