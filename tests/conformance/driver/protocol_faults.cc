#include <cstdio>
#include <filesystem>

#include "conformance/driver/faults.h"

namespace csi_shim::test {
namespace {

// Fails `method` when the last step that the volume took at that path was the same one.
Behaviour FailsTheSecondTime(std::string_view method, std::string_view opposite) {
  return [=](Exchange& call) {
    const Status status = call.forward();
    const std::string key = call.id() + call.path();
    if (call.Is(opposite)) call.memory.Forget(key);
    return status.ok() && call.Is(method) && call.memory.Add(key) > 1 ? Broken() : status;
  };
}

Behaviour FailsWithout(std::string_view method, std::string_view opposite) {
  return [=](Exchange& call) {
    const Status status = call.forward();
    const int seen = call.memory.Add(call.id(), call.Is(opposite) ? 1 : 0);
    return status.ok() && call.Is(method) && seen == 0 ? Broken() : status;
  };
}

template <typename Response>
Behaviour ListsEmptyCapability(std::string_view method) {
  return After(method, [](Exchange& call) { call.Out<Response>().add_capabilities(); });
}

Status HasNoNodeInfo(Exchange& call) {
  if (call.Is("NodeGetInfo")) return Absent();
  Status status = call.forward();
  Withhold(call, v1::ControllerServiceCapability::RPC::PUBLISH_UNPUBLISH_VOLUME);
  return status;
}

Status IgnoresReadOnlyAttach(Exchange& call) {
  if (call.Is(kAttach)) call.In<v1::ControllerPublishVolumeRequest>().set_readonly(false);
  Status status = call.forward();
  if (call.Is("ControllerGetCapabilities")) {
    call.Out<v1::ControllerGetCapabilitiesResponse>().add_capabilities()->mutable_rpc()->set_type(
        v1::ControllerServiceCapability::RPC::PUBLISH_READONLY);
  }
  return status;
}

Status RefusesPlainWriter(Exchange& call) {
  const auto* capability = call.capability();
  return capability != nullptr && capability->access_mode().mode() ==
                                      v1::VolumeCapability::AccessMode::SINGLE_NODE_WRITER
             ? Status(grpc::INVALID_ARGUMENT, "unknown mode")
             : call.forward();
}

// Adds what `quote` gives to every error.
Behaviour Quotes(const std::function<std::string(Exchange&)>& quote) {
  return [=](Exchange& call) {
    const Status status = call.forward();
    return status.ok() ? status : Status(status.error_code(), quote(call));
  };
}

std::vector<Quirk> FaultsOfIdentity() {
  using Info = v1::GetPluginInfoResponse;
  using NodeInfo = v1::NodeGetInfoResponse;
  return {
      {"BadName", "identity.info",
       After("GetPluginInfo", [](Exchange& call) { call.Out<Info>().set_name("my_driver"); })},
      {"ProbeBreaks", "identity.probe", Fails("Probe")},
      {"EmptyPluginCapability", "identity.capabilities",
       ListsEmptyCapability<v1::GetPluginCapabilitiesResponse>("GetPluginCapabilities")},
      {"EmptyControllerCapability", "controller.capabilities",
       ListsEmptyCapability<v1::ControllerGetCapabilitiesResponse>("ControllerGetCapabilities")},
      {"NodeCapabilitiesBreak", "node.capabilities", Fails("NodeGetCapabilities")},
      {"EmptyNodeId", "node.info",
       After("NodeGetInfo", [](Exchange& call) { call.Out<NodeInfo>().clear_node_id(); })},
      {"NoNodeInfo", "node.info-offered", HasNoNodeInfo},
      {"LimitNotEnforced", "attach.limit",
       After("NodeGetInfo",
             [](Exchange& call) { call.Out<NodeInfo>().set_max_volumes_per_node(2); })},
  };
}

std::vector<Quirk> FaultsOfIdempotency() {
  return {
      {"CreatesAnew", "repeat.create",
       Before(kCreate,
              [](Exchange& call) {
                call.Set("name", call.Get("name") + std::to_string(call.memory.Add("created")));
              })},
      {"SecondAttachFails", "repeat.attach", FailsTheSecondTime(kAttach, kDetach)},
      {"SecondUnpublishFails", "repeat.unpublish", FailsTheSecondTime(kUnpublish, kPublish)},
      {"SecondUnstageFails", "repeat.unstage", FailsTheSecondTime(kUnstage, kStage)},
      {"SecondDetachFails", "repeat.detach", FailsTheSecondTime(kDetach, kAttach)},
      {"SecondDeleteFails", "repeat.delete", FailsTheSecondTime(kDelete, kCreate)},
      {"SecondExpandFails", "repeat.expand", FailsTheSecondTime("ControllerExpandVolume", kCreate)},
      {"UnpublishNeedsPublish", "nothing-to-undo.unpublish", FailsWithout(kUnpublish, kPublish)},
      {"UnstageNeedsStage", "nothing-to-undo.unstage", FailsWithout(kUnstage, kStage)},
      {"DetachNeedsAttach", "nothing-to-undo.detach", FailsWithout(kDetach, kAttach)},
      {"AcceptsOtherAttach", "conflict.attach", IgnoresReadOnlyAttach},
      {"AcceptsOtherStage", "conflict.stage", Miscodes(kStage, grpc::ALREADY_EXISTS, grpc::OK)},
      {"AcceptsOtherPublish", "conflict.publish",
       Miscodes(kPublish, grpc::ALREADY_EXISTS, grpc::OK)},
  };
}

std::vector<Quirk> FaultsOfErrorCode() {
  const Condition is_unknown = [](Exchange& call) { return call.IsAbout("no-such-volume"); };
  const Condition is_known = std::not_fn(is_unknown);
  const auto accepts_unknown = [&](std::string_view method) {
    return Miscodes(method, grpc::NOT_FOUND, grpc::OK, is_unknown);
  };
  const auto overlooks = [](std::string_view method, const Condition& when) {
    return Miscodes(method, grpc::INVALID_ARGUMENT, grpc::INTERNAL, when);
  };
  const Condition no_id = [](Exchange& call) { return call.id().empty(); };
  const Condition no_path = [](Exchange& call) { return call.path().empty(); };
  const Condition no_capability = [](Exchange& call) { return call.capability() == nullptr; };
  return {
      {"AttachesUnknown", "unknown-volume.attach", accepts_unknown(kAttach)},
      {"StagesUnknown", "unknown-volume.stage", accepts_unknown(kStage)},
      {"PublishesUnknown", "unknown-volume.publish", accepts_unknown(kPublish)},
      {"MeasuresUnknown", "unknown-volume.stats", accepts_unknown(kStats)},
      {"ExpandsUnknown", "unknown-volume.expand", accepts_unknown(kExpand)},
      {"AttachesAnywhere", "attach.unknown-node",
       Miscodes(kAttach, grpc::NOT_FOUND, grpc::OK, is_known)},
      {"MiscodesMissingPath", "stats.missing-path",
       Miscodes(kStats, grpc::NOT_FOUND, grpc::INTERNAL)},
      {"MeasuresAnyDirectory", "stats.other-path",
       Miscodes(kStats, grpc::NOT_FOUND, grpc::OK,
                [](Exchange& call) { return std::filesystem::exists(call.path()); })},
      {"AttachUnchecked", "arguments.attach", overlooks(kAttach, no_capability)},
      {"DetachUnchecked", "arguments.detach", overlooks(kDetach, no_id)},
      {"StageUnchecked", "arguments.stage", overlooks(kStage, no_capability)},
      {"UnstageUnchecked", "arguments.unstage", overlooks(kUnstage, no_path)},
      {"PublishUnchecked", "arguments.publish", overlooks(kPublish, no_capability)},
      {"UnpublishUnchecked", "arguments.unpublish", overlooks(kUnpublish, no_path)},
      {"StatsUnchecked", "arguments.stats", overlooks(kStats, no_path)},
      {"ExpandUnchecked", "arguments.expand", overlooks(kExpand, no_path)},
      {"NeedsNoStagingPath", "arguments.staging-path",
       Miscodes(kPublish, grpc::FAILED_PRECONDITION, grpc::OK,
                [](Exchange& call) { return call.Get("staging_target_path").empty(); })},
      {"RefusesPlainWriter", "publish.single-node-writer", RefusesPlainWriter},
  };
}

}  // namespace

std::vector<Quirk> FaultsOfProtocol() {
  std::vector<Quirk> all = {
      {"CreateBreaks", "create.succeeds", Fails(kCreate)},
      {"DeleteBreaks", "delete.succeeds", Fails(kDelete)},
      {"AttachBreaks", "attach.succeeds", Fails(kAttach)},
      {"DetachBreaks", "detach.succeeds", Fails(kDetach)},
      {"StageBreaks", "stage.succeeds", Fails(kStage)},
      {"ListsStatsButHasNone", "stats.succeeds", On(kStats, [](Exchange&) { return Absent(); })},
      {"QuotesRequests", "secrets.not-in-errors",
       Quotes([](Exchange& call) { return call.request.ShortDebugString(); })},
      {"QuotesMountFlags", "secrets.mount-flags", Quotes([](Exchange& call) {
         return call.capability() == nullptr ? "" : call.capability()->ShortDebugString();
       })},
      {"LogsRequests", "secrets.not-in-output",
       Before(kStage,
              [](Exchange& call) { fmt::print(stderr, "{}\n", call.request.ShortDebugString()); }),
       Quirk::Needs::kOwnProcess},
  };
  for (const auto group : {FaultsOfIdentity, FaultsOfIdempotency, FaultsOfErrorCode}) {
    std::ranges::move(group(), std::back_inserter(all));
  }
  return all;
}

}  // namespace csi_shim::test
