// The Driver port over CSI's Node service.
#include "base/text.h"
#include "csi/connection.h"
#include "csi/requests.h"
#include "model/options.h"

namespace csi_shim {
namespace {

class NodeClient final : public Driver {
 public:
  NodeClient(std::shared_ptr<Connection> connection, DriverTraits traits, bool has_health_call)
      : connection_(std::move(connection)), traits_(traits), has_health_call_(has_health_call) {}

  std::string endpoint() const override { return connection_->endpoint(); }
  DriverTraits traits() const override { return traits_; }

  Result<StringMap> Topology(const Call& call) override {
    return CSI_TRY(connection_->ThisNode(call)).topology;
  }

  Result<void> Stage(const VolumeRequest& request, const AbsolutePath& staging,
                     const Call& call) override {
    auto message = MessageFor<csi::v1::NodeStageVolumeRequest>(request, ModeOf(request));
    message.set_staging_target_path(staging.str());
    Fill(message.mutable_volume_context(), request.context);
    Fill(message.mutable_publish_context(), request.publish_context);
    CSI_TRY(connection_->Send(CSI_METHOD(Node, NodeStageVolume), message, call));
    return {};
  }

  Result<void> Unstage(const VolumeId& volume, const AbsolutePath& staging,
                       const Call& call) override {
    csi::v1::NodeUnstageVolumeRequest message;
    message.set_volume_id(volume.handle);
    message.set_staging_target_path(staging.str());
    CSI_TRY(connection_->Send(CSI_METHOD(Node, NodeUnstageVolume), message, call));
    return {};
  }

  Result<void> Publish(const VolumeRequest& request, const VolumePaths& target,
                       const Call& call) override {
    auto message = MessageFor<csi::v1::NodePublishVolumeRequest>(request, ModeOf(request));
    message.set_target_path(target.path.str());
    if (target.staging) message.set_staging_target_path(target.staging->str());
    message.set_readonly(request.read_only);
    Fill(message.mutable_volume_context(), request.context);
    Fill(message.mutable_publish_context(), request.publish_context);
    CSI_TRY(connection_->Send(CSI_METHOD(Node, NodePublishVolume), message, call));
    return {};
  }

  Result<void> Unpublish(const VolumeId& volume, const AbsolutePath& target,
                         const Call& call) override {
    csi::v1::NodeUnpublishVolumeRequest message;
    message.set_volume_id(volume.handle);
    message.set_target_path(target.str());
    CSI_TRY(connection_->Send(CSI_METHOD(Node, NodeUnpublishVolume), message, call));
    return {};
  }

  Result<VolumeStats> Stats(const VolumeId& volume, const VolumePaths& where,
                            const Call& call) override {
    csi::v1::NodeGetVolumeStatsRequest message;
    message.set_volume_id(volume.handle);
    message.set_volume_path(where.path.str());
    if (where.staging) message.set_staging_target_path(where.staging->str());
    const auto reply =
        CSI_TRY(connection_->Send(CSI_METHOD(Node, NodeGetVolumeStats), message, call));
    VolumeStats stats;
    for (const auto& usage : reply.usage()) {
      const Amounts amounts = {usage.total(), usage.used(), usage.available()};
      if (usage.unit() == csi::v1::VolumeUsage::BYTES) stats.bytes = amounts;
      if (usage.unit() == csi::v1::VolumeUsage::INODES) stats.inodes = amounts;
    }
    if (reply.has_volume_condition()) {
      stats.condition = {reply.volume_condition().abnormal(), reply.volume_condition().message()};
    }
    return stats;
  }

  Result<VolumeCondition> Health(const VolumeId& volume, const VolumePaths& where,
                                 const Call& call) override {
    if (!has_health_call_)
      return CSI_TRY(Stats(volume, where, call)).condition.value_or(VolumeCondition());
    csi::v1::NodeGetVolumeHealthRequest message;
    message.set_volume_id(volume.handle);
    if (where.path != where.staging) message.set_volume_publish_path(where.path.str());
    if (where.staging) message.set_staging_target_path(where.staging->str());
    const auto reply =
        CSI_TRY(connection_->Send(CSI_METHOD(Node, NodeGetVolumeHealth), message, call));
    VolumeCondition condition;
    std::vector<std::string> troubles;
    for (const auto& entry : reply.volume_health().health_statuses()) {
      // A status that we do not know is only shown, as the specification asks.
      const bool is_known = entry.status() != csi::v1::UNKNOWN_VOLUME_HEALTH_TYPE &&
                            csi::v1::VolumeHealthErrorType_IsValid(entry.status());
      condition.abnormal |= is_known;
      std::vector<std::string> words = {
          is_known ? csi::v1::VolumeHealthErrorType_Name(entry.status())
                   : fmt::format("status {}", static_cast<int>(entry.status())),
          entry.reason(), entry.message()};
      std::erase(words, "");
      troubles.push_back(Join(words, ": "));
    }
    condition.message = Join(troubles, "; ");
    return condition;
  }

  Result<void> ExpandFilesystem(const VolumeRequest& request, const VolumePaths& where,
                                std::int64_t bytes, const Call& call) override {
    auto message = MessageFor<csi::v1::NodeExpandVolumeRequest>(request, ModeOf(request));
    message.set_volume_path(where.path.str());
    if (where.staging) message.set_staging_target_path(where.staging->str());
    message.mutable_capacity_range()->set_required_bytes(bytes);
    CSI_TRY(connection_->Send(CSI_METHOD(Node, NodeExpandVolume), message, call));
    return {};
  }

 private:
  AccessMode ModeOf(const VolumeRequest& request) const {
    return ToCsiMode(request.access_mode, traits_.has_multi_writer);
  }

  std::shared_ptr<Connection> connection_;
  DriverTraits traits_;
  bool has_health_call_;
};

}  // namespace

Result<std::shared_ptr<Driver>> CsiPlugin::AsDriver(const Call& call) const {
  using Rpc = csi::v1::NodeServiceCapability::RPC;
  CSI_TRY(connection_->AwaitReady(call));
  const auto has = CSI_TRY(connection_->OfNode(call));
  return std::make_shared<NodeClient>(
      connection_,
      DriverTraits{.stages = has.contains(Rpc::STAGE_UNSTAGE_VOLUME),
                   .reports_stats =
                       has.contains(Rpc::GET_VOLUME_STATS) || has.contains(Rpc::VOLUME_CONDITION),
                   .reports_health =
                       has.contains(Rpc::GET_VOLUME_HEALTH) || has.contains(Rpc::VOLUME_CONDITION),
                   .expands = has.contains(Rpc::EXPAND_VOLUME),
                   .has_multi_writer = has.contains(Rpc::SINGLE_NODE_MULTI_WRITER),
                   .applies_group = has.contains(Rpc::VOLUME_MOUNT_GROUP)},
      has.contains(Rpc::GET_VOLUME_HEALTH));
}

}  // namespace csi_shim
