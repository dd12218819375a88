// The Attacher and Provisioner ports over CSI's Controller service.
#include <algorithm>

#include "csi/connection.h"
#include "csi/requests.h"
#include "model/options.h"
#include "os/system_clock.h"

namespace csi_shim {
namespace {

using ControllerRpc = csi::v1::ControllerServiceCapability::RPC;
using Verdicts = std::map<std::string, bool>;

bool IsPublishedTo(const auto& status, const std::string& node_id) {
  return std::ranges::count(status.published_node_ids(), node_id) > 0;
}

class ControllerClient final : public Attacher, public Provisioner {
 public:
  ControllerClient(std::shared_ptr<Connection> controller, std::shared_ptr<Connection> node,
                   const Connection::Controller& capabilities)
      : controller_(std::move(controller)),
        node_(std::move(node)),
        has_(capabilities.calls),
        traits_(capabilities.traits) {
    traits_.takes_snapshots = has_.contains(ControllerRpc::CREATE_DELETE_SNAPSHOT);
    traits_.clones = has_.contains(ControllerRpc::CLONE_VOLUME);
  }

  std::string endpoint() const override { return controller_->endpoint(); }
  ControllerTraits controller_traits() const override { return traits_; }

  Result<NodeInfo> ThisNode(const Call& call) override { return node_->ThisNode(call); }

  Result<StringMap> Attach(const VolumeRequest& request, const std::string& node_id,
                           const Call& call) override {
    auto message = MessageFor<csi::v1::ControllerPublishVolumeRequest>(request, ModeOf(request));
    message.set_node_id(node_id);
    message.set_readonly(request.read_only && has_.contains(ControllerRpc::PUBLISH_READONLY));
    Fill(message.mutable_volume_context(), request.context);
    const auto reply =
        CSI_TRY(controller_->Send(CSI_METHOD(Controller, ControllerPublishVolume), message, call));
    return StringMap(reply.publish_context().begin(), reply.publish_context().end());
  }

  Result<void> Detach(const VolumeId& volume, const std::string& node_id, const Secrets& secrets,
                      const Call& call) override {
    csi::v1::ControllerUnpublishVolumeRequest message;
    message.set_volume_id(volume.handle);
    message.set_node_id(node_id);
    Fill(message.mutable_secrets(), secrets.Reveal());
    CSI_TRY(controller_->Send(CSI_METHOD(Controller, ControllerUnpublishVolume), message, call));
    return {};
  }

  Result<Verdicts> AreAttached(const std::vector<VolumeRequest>& volumes,
                               const std::string& node_id, const Call& call) override {
    // Without this capability an empty list of nodes says nothing.
    if (!has_.contains(ControllerRpc::LIST_VOLUMES_PUBLISHED_NODES)) return Verdicts();
    if (has_.contains(ControllerRpc::LIST_VOLUMES)) return AskForAll(volumes, node_id, call);
    if (has_.contains(ControllerRpc::GET_VOLUME)) return AskOneByOne(volumes, node_id, call);
    return Verdicts();
  }

  Result<NewVolume> Create(const VolumeRequest& request, const StorageRequest& storage,
                           const Call& call) override {
    if (!has_.contains(ControllerRpc::CREATE_DELETE_VOLUME)) {
      return Failed("the driver does not create volumes");
    }
    csi::v1::CreateVolumeRequest message;
    message.set_name(request.volume.handle);
    if (storage.bytes) message.mutable_capacity_range()->set_required_bytes(*storage.bytes);
    Fill(message.add_volume_capabilities(), request, ModeOf(request));
    Fill(message.mutable_parameters(), storage.parameters);
    if (storage.source_volume)
      message.mutable_volume_content_source()->mutable_volume()->set_volume_id(
          *storage.source_volume);
    if (storage.source_snapshot)
      message.mutable_volume_content_source()->mutable_snapshot()->set_snapshot_id(
          *storage.source_snapshot);
    if (!storage.topology.empty()) {
      auto& requirement = *message.mutable_accessibility_requirements();
      Fill(requirement.add_requisite()->mutable_segments(), storage.topology);
      Fill(requirement.add_preferred()->mutable_segments(), storage.topology);
    }
    Fill(message.mutable_secrets(), request.secrets.Reveal());
    const auto reply =
        CSI_TRY(controller_->Send(CSI_METHOD(Controller, CreateVolume), message, call));
    const csi::v1::Volume& volume = reply.volume();
    NewVolume created = {volume.volume_id(),
                         volume.capacity_bytes(),
                         {volume.volume_context().begin(), volume.volume_context().end()}};
    for (const csi::v1::Topology& place : volume.accessible_topology()) {
      created.topology.emplace_back(place.segments().begin(), place.segments().end());
    }
    return created;
  }

  Result<void> Delete(const VolumeId& volume, const Secrets& secrets, const Call& call) override {
    if (!has_.contains(ControllerRpc::CREATE_DELETE_VOLUME)) {
      return Failed("the driver does not delete volumes");
    }
    csi::v1::DeleteVolumeRequest message;
    message.set_volume_id(volume.handle);
    Fill(message.mutable_secrets(), secrets.Reveal());
    CSI_TRY(controller_->Send(CSI_METHOD(Controller, DeleteVolume), message, call));
    return {};
  }

  Result<SnapshotInfo> CreateSnapshot(const SnapshotInfo& snapshot, const StringMap& parameters,
                                      const Secrets& secrets, const Call& call) override {
    csi::v1::CreateSnapshotRequest message;
    message.set_name(snapshot.name);
    message.set_source_volume_id(snapshot.volume);
    Fill(message.mutable_parameters(), parameters);
    Fill(message.mutable_secrets(), secrets.Reveal());
    const csi::v1::Snapshot reply =
        CSI_TRY(controller_->Send(CSI_METHOD(Controller, CreateSnapshot), message, call))
            .snapshot();
    SnapshotInfo taken = snapshot;
    taken.handle = reply.snapshot_id();
    taken.bytes = std::max(taken.bytes, reply.size_bytes());
    taken.created_at = reply.creation_time().seconds();
    taken.is_ready = reply.ready_to_use();
    return taken;
  }

  Result<void> DeleteSnapshot(const std::string& handle, const Secrets& secrets,
                              const Call& call) override {
    csi::v1::DeleteSnapshotRequest message;
    message.set_snapshot_id(handle);
    Fill(message.mutable_secrets(), secrets.Reveal());
    CSI_TRY(controller_->Send(CSI_METHOD(Controller, DeleteSnapshot), message, call));
    return {};
  }

  Result<std::vector<std::string>> NodesOf(const VolumeId& volume, const Call& call) override {
    std::vector<std::string> nodes;
    const auto add = [&](const auto& entry) {
      std::ranges::copy(entry.status().published_node_ids(), std::back_inserter(nodes));
    };
    if (!has_.contains(ControllerRpc::LIST_VOLUMES_PUBLISHED_NODES)) return nodes;
    if (has_.contains(ControllerRpc::GET_VOLUME)) {
      csi::v1::ControllerGetVolumeRequest message;
      message.set_volume_id(volume.handle);
      const auto reply =
          controller_->Send(CSI_METHOD(Controller, ControllerGetVolume), message, call);
      if (reply || reply.error().grpc_status != grpc::NOT_FOUND) add(CSI_TRY(reply));
    } else if (has_.contains(ControllerRpc::LIST_VOLUMES)) {
      CSI_TRY(ForEachListed(call, [&](const auto& entry) {
        if (entry.volume().volume_id() == volume.handle) add(entry);
      }));
    }
    return nodes;
  }

  Result<std::optional<Growth>> ExpandStorage(const VolumeRequest& request, std::int64_t bytes,
                                              const Call& call) override {
    if (!has_.contains(ControllerRpc::EXPAND_VOLUME)) return std::nullopt;
    auto message = MessageFor<csi::v1::ControllerExpandVolumeRequest>(request, ModeOf(request));
    message.mutable_capacity_range()->set_required_bytes(bytes);
    const auto reply =
        CSI_TRY(controller_->Send(CSI_METHOD(Controller, ControllerExpandVolume), message, call));
    return Growth{reply.capacity_bytes(), reply.node_expansion_required()};
  }

 private:
  // A mode that was named for the node's sake must not reach a controller that lacks it.
  AccessMode ModeOf(const VolumeRequest& request) const {
    const AccessMode mode = ToCsiMode(request.access_mode, /*driver_has_multi_writer=*/true);
    const bool is_known = mode < AccessMode::kSingleNodeSingleWriter ||
                          has_.contains(ControllerRpc::SINGLE_NODE_MULTI_WRITER);
    return is_known ? mode : AccessMode::kSingleNodeWriter;
  }

  Result<void> ForEachListed(
      const Call& call,
      const std::function<void(const csi::v1::ListVolumesResponse::Entry&)>& visit) {
    constexpr int kPageSize = 500;
    constexpr std::size_t kMostPages = 100'000;
    csi::v1::ListVolumesRequest message;
    message.set_max_entries(kPageSize);
    for (std::set<std::string> tokens; tokens.size() < kMostPages;) {
      const auto page =
          CSI_TRY(controller_->Send(CSI_METHOD(Controller, ListVolumes), message, call));
      std::ranges::for_each(page.entries(), visit);
      if (page.next_token().empty()) return {};
      if (!tokens.insert(page.next_token()).second) break;
      message.set_starting_token(page.next_token());
    }
    return Failed("ListVolumes: its pages never end");
  }

  // Pages are no snapshot, so a volume that none of them shows gets no verdict.
  Result<Verdicts> AskForAll(const std::vector<VolumeRequest>& volumes, const std::string& node_id,
                             const Call& call) {
    std::set<std::string_view> ours;
    for (const VolumeRequest& request : volumes) ours.insert(request.volume.handle);
    Verdicts verdicts;
    CSI_TRY(ForEachListed(call, [&](const auto& entry) {
      const std::string& handle = entry.volume().volume_id();
      if (ours.contains(handle) && entry.has_status()) {
        verdicts[handle] |= IsPublishedTo(entry.status(), node_id);
      }
    }));
    return verdicts;
  }

  Result<Verdicts> AskOneByOne(const std::vector<VolumeRequest>& volumes,
                               const std::string& node_id, const Call& call) {
    constexpr Duration kPause{50};  // Each question is likely a call to a cloud's metered API.
    Verdicts verdicts;
    for (const VolumeRequest& request : volumes) {
      csi::v1::ControllerGetVolumeRequest message;
      message.set_volume_id(request.volume.handle);
      const auto reply =
          controller_->Send(CSI_METHOD(Controller, ControllerGetVolume), message, call);
      if (!reply && reply.error().code == ErrorCode::kRetry) break;
      if (reply && reply->has_status()) {
        verdicts[request.volume.handle] = IsPublishedTo(reply->status(), node_id);
      }
      SystemClock().Sleep(kPause, call.stop);
    }
    return verdicts;
  }

  std::shared_ptr<Connection> controller_;
  std::shared_ptr<Connection> node_;
  std::set<ControllerRpc::Type> has_;
  ControllerTraits traits_;
};

}  // namespace

Result<std::shared_ptr<Attacher>> CsiPlugin::AsAttacher(const CsiPlugin& node,
                                                        const Call& call) const {
  CSI_TRY(connection_->AwaitReady(call));
  const auto has = CSI_TRY(connection_->OfController(call));
  if (!has || !has->calls.contains(ControllerRpc::PUBLISH_UNPUBLISH_VOLUME)) return nullptr;
  return std::make_shared<ControllerClient>(connection_, node.connection_, *has);
}

Result<std::shared_ptr<Provisioner>> CsiPlugin::AsProvisioner(const Call& call) const {
  CSI_TRY(connection_->AwaitReady(call));
  const auto has = CSI_TRY(connection_->OfController(call));
  if (!has) return nullptr;
  return std::make_shared<ControllerClient>(connection_, connection_, *has);
}

}  // namespace csi_shim
