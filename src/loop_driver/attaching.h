// ControllerPublishVolume and its reverse. A directory has nothing to attach, so for it a note
// stands in for the loop device, and lasts for one boot as a device would.
#pragma once

#include <optional>
#include <string>

#include "loop_driver/presence.h"

namespace csi_shim::loop {

// The host's name.
std::string ThisNodeId();

// These two need the volume's lock. Gives the device, if the backing has one.
Result<std::optional<LoopDevice>> Attach(const Presence& presence);
// An empty `node_id` means every node.
Result<void> Detach(const Presence& presence, const std::string& node_id);

// The node id under which the volume is attached, if it is.
Result<std::optional<std::string>> AttachedNode(const Volume& volume, LoopTable& devices);

}  // namespace csi_shim::loop
