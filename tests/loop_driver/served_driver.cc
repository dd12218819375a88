#include "loop_driver/served_driver.h"

namespace csi_shim::test {
namespace {

using ControllerStub = v1::Controller::Stub;
using NodeStub = v1::Node::Stub;

template <typename Request>
Request About(const std::string& name) {
  Request request;
  request.set_volume_id(name);
  return request;
}

template <typename Reply>
Result<void> WithoutReply(const Result<Reply>& result) {
  if (!result) return result.error();
  return {};
}

}  // namespace

v1::VolumeCapability Filesystem(const std::string& type, const std::vector<std::string>& flags) {
  v1::VolumeCapability capability;
  capability.mutable_mount()->set_fs_type(type);
  capability.mutable_mount()->mutable_mount_flags()->Add(flags.begin(), flags.end());
  return WithMode(Mode::SINGLE_NODE_MULTI_WRITER, capability);
}

v1::VolumeCapability RawBlock() {
  v1::VolumeCapability capability;
  capability.mutable_block();
  return WithMode(Mode::SINGLE_NODE_MULTI_WRITER, capability);
}

v1::VolumeCapability WithMode(Mode::Mode mode, v1::VolumeCapability capability) {
  capability.mutable_access_mode()->set_mode(mode);
  return capability;
}

ServedDriver::ServedDriver(const Sandbox& sandbox, std::string backing, std::string_view socket)
    : root_(sandbox.path()),
      backing_(std::move(backing)),
      driver_(root_ / "state"),
      server_(Must(SocketServer::Start(root_ / socket, driver_.services()))),
      socket_(Must(SocketFile::Open(root_ / socket))),
      channel_(Dial(socket_)) {}

Result<std::int64_t> ServedDriver::Create(const std::string& name, std::int64_t bytes) {
  v1::CreateVolumeRequest request;
  request.set_name(name);
  request.mutable_capacity_range()->set_required_bytes(bytes);
  *request.add_volume_capabilities() = capability_;
  if (!backing_.empty()) (*request.mutable_parameters())["backing"] = backing_;
  return CSI_TRY(Send(&ControllerStub::CreateVolume, request)).volume().capacity_bytes();
}

Result<void> ServedDriver::Delete(const std::string& name) {
  return WithoutReply(Send(&ControllerStub::DeleteVolume, About<v1::DeleteVolumeRequest>(name)));
}

Result<std::string> ServedDriver::Attach(const std::string& name) {
  auto request = About<v1::ControllerPublishVolumeRequest>(name);
  request.set_node_id(NodeId());
  *request.mutable_volume_capability() = capability_;
  auto reply = CSI_TRY(Send(&ControllerStub::ControllerPublishVolume, request));
  return (*reply.mutable_publish_context())["device"];
}

Result<void> ServedDriver::Detach(const std::string& name) {
  auto request = About<v1::ControllerUnpublishVolumeRequest>(name);
  request.set_node_id(NodeId());
  return WithoutReply(Send(&ControllerStub::ControllerUnpublishVolume, request));
}

Result<void> ServedDriver::Stage(const std::string& name) {
  MakeDirectory(Staging(name));
  auto request = About<v1::NodeStageVolumeRequest>(name);
  request.set_staging_target_path(Staging(name).str());
  *request.mutable_volume_capability() = capability_;
  return WithoutReply(Send(&NodeStub::NodeStageVolume, request));
}

Result<void> ServedDriver::Unstage(const std::string& name) {
  auto request = About<v1::NodeUnstageVolumeRequest>(name);
  request.set_staging_target_path(Staging(name).str());
  return WithoutReply(Send(&NodeStub::NodeUnstageVolume, request));
}

Result<void> ServedDriver::Publish(const std::string& name, const AbsolutePath& target,
                                   bool read_only) {
  auto request = About<v1::NodePublishVolumeRequest>(name);
  request.set_staging_target_path(Staging(name).str());
  request.set_target_path(target.str());
  request.set_readonly(read_only);
  *request.mutable_volume_capability() = capability_;
  return WithoutReply(Send(&NodeStub::NodePublishVolume, request));
}

Result<void> ServedDriver::Unpublish(const std::string& name, const AbsolutePath& target) {
  auto request = About<v1::NodeUnpublishVolumeRequest>(name);
  request.set_target_path(target.str());
  return WithoutReply(Send(&NodeStub::NodeUnpublishVolume, request));
}

Result<v1::NodeGetVolumeStatsResponse> ServedDriver::Stats(const std::string& name,
                                                           const AbsolutePath& path) {
  auto request = About<v1::NodeGetVolumeStatsRequest>(name);
  request.set_volume_path(path.str());
  return Send(&NodeStub::NodeGetVolumeStats, request);
}

Result<void> ServedDriver::ExpandStorage(const std::string& name, std::int64_t bytes) {
  auto request = About<v1::ControllerExpandVolumeRequest>(name);
  request.mutable_capacity_range()->set_required_bytes(bytes);
  return WithoutReply(Send(&ControllerStub::ControllerExpandVolume, request));
}

Result<void> ServedDriver::ExpandOnNode(const std::string& name, const AbsolutePath& path) {
  auto request = About<v1::NodeExpandVolumeRequest>(name);
  request.set_volume_path(path.str());
  return WithoutReply(Send(&NodeStub::NodeExpandVolume, request));
}

Result<v1::ListVolumesResponse> ServedDriver::List(int most, const std::string& token) {
  v1::ListVolumesRequest request;
  request.set_max_entries(most);
  request.set_starting_token(token);
  return Send(&ControllerStub::ListVolumes, request);
}

std::string ServedDriver::NodeId() {
  return Must(Send(&NodeStub::NodeGetInfo, v1::NodeGetInfoRequest())).node_id();
}

void ServedDriver::BringUp(const std::string& name, std::int64_t bytes) {
  Must(Create(name, bytes));
  Must(Attach(name));
  Must(Stage(name));
}

}  // namespace csi_shim::test
