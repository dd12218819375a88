#include "conformance/discovery.h"

#include <algorithm>
#include <tuple>

#include "base/units.h"
#include "conformance/steps.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

template <typename Response, typename Type>
bool Lists(const Response& response, Type type) {
  return std::ranges::any_of(response.capabilities(),
                             [&](const auto& one) { return one.rpc().type() == type; });
}

Verdict DiscoverNode(Trial& trial, Abilities& abilities) {
  using Type = csi::v1::NodeServiceCapability::RPC;
  const Reply reply = trial.Send(Rpc::kNodeCapabilities);
  CSI_TRY(ExpectOk(reply));
  const auto& listed = reply.As<csi::v1::NodeGetCapabilitiesResponse>();
  abilities.node = {.stages = Lists(listed, Type::STAGE_UNSTAGE_VOLUME),
                    .reports_stats = Lists(listed, Type::GET_VOLUME_STATS),
                    .expands = Lists(listed, Type::EXPAND_VOLUME),
                    .has_multi_writer = Lists(listed, Type::SINGLE_NODE_MULTI_WRITER),
                    .applies_group = Lists(listed, Type::VOLUME_MOUNT_GROUP)};
  abilities.reports_condition = Lists(listed, Type::VOLUME_CONDITION);
  return {};
}

Verdict DiscoverController(Trial& trial, Abilities& abilities) {
  using Type = csi::v1::ControllerServiceCapability::RPC;
  const Reply reply = trial.Send(Rpc::kControllerCapabilities);
  // A node's instance lists the controller of the plugin as a whole, without serving it.
  if (reply.code == grpc::UNIMPLEMENTED && !trial.session().controller) return {};
  CSI_TRY(ExpectOk(reply));
  const auto& listed = reply.As<csi::v1::ControllerGetCapabilitiesResponse>();
  abilities.creates = Lists(listed, Type::CREATE_DELETE_VOLUME);
  abilities.attaches = Lists(listed, Type::PUBLISH_UNPUBLISH_VOLUME);
  abilities.attaches_read_only = Lists(listed, Type::PUBLISH_READONLY);
  abilities.lists_nodes =
      Lists(listed, Type::LIST_VOLUMES) && Lists(listed, Type::LIST_VOLUMES_PUBLISHED_NODES);
  abilities.expands_storage = Lists(listed, Type::EXPAND_VOLUME);
  return {};
}

Verdict DiscoverPlugin(Trial& trial, Abilities& abilities) {
  using Capability = csi::v1::PluginCapability;
  const Reply reply = trial.Send(Rpc::kPluginCapabilities);
  CSI_TRY(ExpectOk(reply));
  bool has_controller = trial.session().controller.has_value();
  for (const Capability& one : reply.As<csi::v1::GetPluginCapabilitiesResponse>().capabilities()) {
    has_controller |= one.service().type() == Capability::Service::CONTROLLER_SERVICE;
    abilities.has_topology |=
        one.service().type() == Capability::Service::VOLUME_ACCESSIBILITY_CONSTRAINTS;
    abilities.expands_offline_only |=
        one.volume_expansion().type() == Capability::VolumeExpansion::OFFLINE;
  }
  return has_controller ? DiscoverController(trial, abilities) : Verdict();
}

Verdict DiscoverThisNode(Trial& trial, Abilities& abilities) {
  if (!abilities.attaches && !abilities.has_topology) return {};
  const Reply reply = trial.Send(Rpc::kNodeInfo);
  CSI_TRY(ExpectOk(reply));
  const auto& info = reply.As<csi::v1::NodeGetInfoResponse>();
  // An empty id would detach a volume from every node.
  if (info.node_id().empty()) {
    return Verdict::Fail("a node id", "NodeGetInfo gave none").SameFaultAs("node.info");
  }
  const auto& segments = info.accessible_topology().segments();
  abilities.this_node = {info.node_id(), info.max_volumes_per_node(),
                         StringMap(segments.begin(), segments.end())};
  return {};
}

}  // namespace

Verdict WaitUntilReady(Trial& trial) {
  const Duration limit = trial.session().patience.limit();
  const bool may_wait = !std::exchange(trial.session().waited_until_ready, true);
  const TimePoint deadline = DeadlineOf({.timeout = may_wait ? limit : Duration()});
  constexpr Duration kLongestPause = std::chrono::seconds(2);
  for (Duration pause{10};; pause = std::min(2 * pause, kLongestPause)) {
    const Reply reply = trial.Send(Rpc::kProbe);
    CSI_TRY(ExpectCode(reply, {grpc::OK, grpc::FAILED_PRECONDITION}));
    if (!reply.ok()) return Verdict::Skip("the driver is unhealthy: " + DescribeReply(reply));
    const auto& probe = reply.As<csi::v1::ProbeResponse>();
    if (!probe.has_ready() || probe.ready().value()) return {};
    if (std::chrono::steady_clock::now() >= deadline) {
      return Verdict::Fail("a driver that becomes ready",
                           "Probe still says ready=false after " + FormatDuration(limit));
    }
    trial.Pause(pause);
  }
}

Verdict Discover(Trial& trial) {
  // What is wrong with Probe is for its own check to say.
  if (!trial.session().waited_until_ready) std::ignore = WaitUntilReady(trial);
  if (trial.session().abilities) return {};
  Abilities abilities;
  CSI_TRY(DiscoverPlugin(trial, abilities));
  CSI_TRY(DiscoverNode(trial, abilities));
  CSI_TRY(DiscoverThisNode(trial, abilities));
  trial.session().abilities = abilities;
  return {};
}

Verdict RestartDriver(Trial& trial, const std::function<Result<void>()>& while_down) {
  constexpr std::string_view kStart = "starting the driver";
  Session& session = trial.session();
  const auto call = trial.CallFor(kStart);
  if (!call) return trial.mishap();
  trial.Note("(kill the driver and start it again)");
  session.process->Kill();
  const Result<void> meanwhile = while_down ? while_down() : Result<void>();
  if (const auto started = session.RestartDriver(*call); !started) {
    session.driver_lost = fmt::format("the driver did not come back in {}", trial.check());
    if (call->stop.stop_requested()) return started.error();
    return Verdict::Fail("a driver that starts again, although its old socket is still there",
                         started.error().message + session.LastWords())
        .SameFaultAs("restart.comes-back");
  }
  CSI_TRY(meanwhile);
  if (session.faulted.contains("identity.probe")) {
    session.waited_until_ready = true;
    return {};
  }
  const Verdict ready = WaitUntilReady(trial);
  if (ready.kind() == Verdict::Kind::kSkip) return {};
  return ready.When("after a restart").SameFaultAs("restart.comes-back");
}

}  // namespace csi_shim::conformance
