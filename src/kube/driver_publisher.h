// Telling the cluster which drivers this node has.
#pragma once

#include <map>
#include <string>

#include "kube/own_node.h"
#include "model/driver.h"

namespace csi_shim::kube {

// By name. An error stands for a driver that is registered and does not answer.
using RegisteredDrivers = std::map<std::string, Result<NodeInfo>>;

// Refuses a topology that no Node can carry as labels.
Result<void> CheckTopologyLabels(const StringMap& topology);

// Makes the CSINode, the node id annotation and the topology labels say what `drivers` does, and
// writes only what differs. It works from the whole present state, so no order of registrations can
// lose a driver. One that does not answer, or that the Node or the server will not have, is left as
// it is and gives kRefused once the others are published. Labels are never removed.
Result<void> PublishDrivers(const OwnNode& node, const RegisteredDrivers& drivers,
                            const Call& call);

}  // namespace csi_shim::kube
