#include "conformance/discovery.h"

#include <algorithm>
#include <tuple>

#include "base/units.h"
#include "conformance/clean_up.h"
#include "conformance/steps.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

template <typename Response>
Verdict Learn(const Reply& reply, std::string_view service, Abilities& abilities) {
  CSI_TRY(ExpectOk(reply));
  for (const auto& one : reply.As<Response>().capabilities()) {
    const std::string name = std::remove_cvref_t<decltype(one.rpc())>::Type_Name(one.rpc().type());
    abilities.capabilities.insert({name, fmt::format("the {}'s {}", service, name)});
  }
  return {};
}

Verdict DiscoverControllers(Trial& trial, Abilities& abilities) {
  const Reply reply = trial.Send(Rpc::kControllerCapabilities);
  // A node's instance lists the controller of the plugin as a whole, without serving it.
  if (reply.code == grpc::UNIMPLEMENTED && !trial.session().controller) {
    abilities.capabilities.erase("CONTROLLER_SERVICE");
    abilities.capabilities.erase("GROUP_CONTROLLER_SERVICE");
    trial.session().warnings.insert(
        "this socket does not serve the controller that the driver lists, so that is not checked: "
        "name it with --controller-endpoint");
    return {};
  }
  CSI_TRY(Learn<csi::v1::ControllerGetCapabilitiesResponse>(reply, "controller", abilities));
  if (!abilities.Has("GROUP_CONTROLLER_SERVICE")) return {};
  // Its failure is for its own check to report, and keeps no other from running.
  std::ignore = Learn<csi::v1::GroupControllerGetCapabilitiesResponse>(
      trial.Send(Rpc::kGroupCapabilities), "group controller", abilities);
  return {};
}

Verdict DiscoverPlugin(Trial& trial, Abilities& abilities) {
  using Capability = csi::v1::PluginCapability;
  const Reply reply = trial.Send(Rpc::kPluginCapabilities);
  CSI_TRY(ExpectOk(reply));
  if (trial.session().controller) abilities.capabilities.insert("CONTROLLER_SERVICE");
  for (const Capability& one : reply.As<csi::v1::GetPluginCapabilitiesResponse>().capabilities()) {
    const std::string name =
        one.has_service() ? Capability::Service::Type_Name(one.service().type())
                          : Capability::VolumeExpansion::Type_Name(one.volume_expansion().type());
    abilities.capabilities.insert({name, "the plugin's " + name});
  }
  return abilities.Has("CONTROLLER_SERVICE") ? DiscoverControllers(trial, abilities) : Verdict();
}

Verdict DiscoverThisNode(Trial& trial, Abilities& abilities) {
  if (!abilities.Has("PUBLISH_UNPUBLISH_VOLUME") && !abilities.HasTopology()) return {};
  const Reply reply = trial.Send(Rpc::kNodeInfo);
  CSI_TRY(ExpectOk(reply));
  const auto& info = reply.As<csi::v1::NodeGetInfoResponse>();
  // An empty id would detach a volume from every node.
  if (info.node_id().empty()) {
    return Verdict::Fail("a node id", "NodeGetInfo gave none").PreventedBy("node.info");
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
    if (!reply.ok()) return Retry("the driver is unhealthy: {}", DescribeReply(reply));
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
  CSI_TRY(Learn<csi::v1::NodeGetCapabilitiesResponse>(trial.Send(Rpc::kNodeCapabilities), "node",
                                                      abilities));
  CSI_TRY(DiscoverThisNode(trial, abilities));
  trial.session().abilities = abilities;
  return {};
}

}  // namespace csi_shim::conformance
