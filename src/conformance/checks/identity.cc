// What a driver says about itself.
#include "model/identity.h"

#include <algorithm>

#include "base/text.h"
#include "conformance/check.h"
#include "conformance/discovery.h"
#include "conformance/steps.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

Verdict GivesNameAndVersion(Trial& trial) {
  Session& session = trial.session();
  const Reply reply = trial.Send(Rpc::kPluginInfo);
  CSI_TRY(ExpectOk(reply));
  const auto& info = reply.As<csi::v1::GetPluginInfoResponse>();
  session.driver = session.Show(Trim(info.name() + " " + info.vendor_version()));
  if (!CheckDriverName(info.name()) || IsFlexDriver(info.name())) {
    return Verdict::Fail("a valid name", "it is " + Quoted(session.Show(info.name())));
  }
  if (info.vendor_version().empty()) return Verdict::Fail("a vendor_version", "it is empty");
  if (!session.controller) return {};

  const Reply other = trial.SendOn(*session.controller, Rpc::kPluginInfo);
  CSI_TRY(ExpectOk(other));
  const std::string& other_name = other.As<csi::v1::GetPluginInfoResponse>().name();
  if (other_name == info.name()) return {};
  return Verdict::Fail("one name on both sockets",
                       "the controller's is " + Quoted(session.Show(other_name)));
}

Verdict UntypedCapability() { return Verdict::Fail("a type in each capability", "one is empty"); }

// A number that we do not know may be from a newer specification, and passes.
Verdict ListsPluginCapabilities(Trial& trial) {
  const Reply reply = trial.Send(Rpc::kPluginCapabilities);
  CSI_TRY(ExpectOk(reply));
  for (const auto& one : reply.As<csi::v1::GetPluginCapabilitiesResponse>().capabilities()) {
    if (!one.has_service() && !one.has_volume_expansion()) return UntypedCapability();
  }
  return {};
}

template <typename Response>
Verdict ExpectTypedCapabilities(const Reply& reply) {
  CSI_TRY(ExpectOk(reply));
  for (const auto& one : reply.As<Response>().capabilities()) {
    if (!one.has_rpc()) return UntypedCapability();
  }
  return {};
}

Verdict ListsNodeCapabilities(Trial& trial) {
  return ExpectTypedCapabilities<csi::v1::NodeGetCapabilitiesResponse>(
      trial.Send(Rpc::kNodeCapabilities));
}

bool ListsService(Trial& trial, csi::v1::PluginCapability::Service::Type type) {
  const Reply reply = trial.Send(Rpc::kPluginCapabilities);
  return reply.ok() &&
         std::ranges::any_of(reply.As<csi::v1::GetPluginCapabilitiesResponse>().capabilities(),
                             [&](const auto& one) { return one.service().type() == type; });
}

Verdict ListsControllerCapabilities(Trial& trial) {
  const bool has_own_socket = trial.session().controller.has_value();
  if (!has_own_socket &&
      !ListsService(trial, csi::v1::PluginCapability::Service::CONTROLLER_SERVICE)) {
    return Verdict::Skip("the driver has no controller");
  }
  const Reply reply = trial.Send(Rpc::kControllerCapabilities);
  if (!has_own_socket && reply.code == grpc::UNIMPLEMENTED) {
    return Verdict::Skip("the controller is elsewhere: name it with --controller-endpoint");
  }
  return ExpectTypedCapabilities<csi::v1::ControllerGetCapabilitiesResponse>(reply);
}

Verdict ListsGroupCapabilities(Trial& trial) {
  return ExpectTypedCapabilities<csi::v1::GroupControllerGetCapabilitiesResponse>(
      trial.Send(Rpc::kGroupCapabilities));
}

// Many a node service lists UNKNOWN when it has nothing else to list.
Verdict ListsNoUnknownCapability(Trial& trial) {
  for (const char* name : {"the controller's UNKNOWN", "the group controller's UNKNOWN"}) {
    if (trial.abilities().Has(name))
      return Verdict::Fail("known capabilities", fmt::format("it lists {}", name));
  }
  if (!trial.abilities().Has("the plugin's UNKNOWN")) return {};
  return Verdict::Fail("known capabilities", "GetPluginCapabilities lists UNKNOWN");
}

Verdict DescribesTheNode(Trial& trial) {
  const Reply reply = trial.Send(Rpc::kNodeInfo);
  if (reply.code == grpc::UNIMPLEMENTED) {
    // Discovery asks for it only of a driver that must have it.
    CSI_TRY(Discover(trial));
    return Verdict::Skip("a driver that does not attach may leave NodeGetInfo out");
  }
  CSI_TRY(ExpectOk(reply));
  const auto& info = reply.As<csi::v1::NodeGetInfoResponse>();
  constexpr std::size_t kLongestId = 256;
  if (info.node_id().empty() || info.node_id().size() > kLongestId) {
    return Verdict::Fail("a node id of 1 to 256 bytes",
                         fmt::format("it has {}", info.node_id().size()));
  }
  if (info.max_volumes_per_node() < 0) {
    return Verdict::Fail("a max_volumes_per_node of 0 or more",
                         fmt::format("it is {}", info.max_volumes_per_node()));
  }
  return {};
}

Verdict OffersNodeInfo(Trial& trial) { return ExpectOk(trial.Send(Rpc::kNodeInfo)); }

}  // namespace

Checks IdentityChecks() {
  return {
      {.id = "identity.info",
       .section = "GetPluginInfo",
       .rule = "The driver gives a version, and a name of at most 63 letters, digits, dots and "
               "dashes that starts and ends with a letter or digit.",
       .run = GivesNameAndVersion},
      {.id = "identity.probe",
       .section = "Probe",
       .rule = "Probe answers OK, with `ready` unset or soon true, or else FAILED_PRECONDITION.",
       .run = WaitUntilReady},
      {.id = "identity.capabilities",
       .section = "GetPluginCapabilities",
       .rule = "The plugin lists its capabilities, each with a type.",
       .run = ListsPluginCapabilities},
      {.id = "controller.capabilities",
       .section = "ControllerGetCapabilities",
       .rule = "The controller lists its capabilities, each with a type.",
       .run = ListsControllerCapabilities},
      {.id = "node.capabilities",
       .section = "NodeGetCapabilities",
       .rule = "The node service lists its capabilities, each with a type.",
       .run = ListsNodeCapabilities},
      {.id = "node.info",
       .section = "NodeGetInfo",
       .rule = "NodeGetInfo gives a node id, and a volume limit that is not negative.",
       .run = DescribesTheNode},
      {.id = "node.info-offered",
       .level = Level::kShould,
       .section = "NodeGetInfo",
       .rule =
           "Even a driver that does not attach has NodeGetInfo: kubelet registers none without.",
       .run = OffersNodeInfo},
      {.id = "group.capabilities",
       .section = "GroupControllerGetCapabilities",
       .rule = "The group controller lists its capabilities, each with a type.",
       .needs = NeedsOfCall(Rpc::kGroupCapabilities),
       .run = ListsGroupCapabilities},
      {.id = "controller.known-capabilities",
       .level = Level::kShould,
       .section = "GetPluginCapabilities, ControllerGetCapabilities",
       .rule =
           "A plugin with a controller lists no capability as UNKNOWN, but for its node service.",
       .needs = {needs::Capability("CONTROLLER_SERVICE")},
       .run = ListsNoUnknownCapability,
       .same_fault_as = {"identity.capabilities", "controller.capabilities", "group.capabilities"}},
  };
}

}  // namespace csi_shim::conformance
