// What a request must pass before anything is recorded or sent for it.
#pragma once

#include <string_view>

#include "mounter/parts.h"

namespace csi_shim {

class Job;

// The one spelling of a target that a user typed. A path that already has a record keeps its own
// spelling, whatever has become of its parents.
Result<AbsolutePath> ResolveTarget(const StateRoot& root, std::string_view text);

// What can be said against a request from its text alone.
Result<void> CheckRequest(const Layout& layout, const MountRequest& request);

// Finds the driver of a forward goal, resolves the options, and refuses a request that conflicts
// with earlier ones. Changes nothing.
Result<Facts::Capabilities> Admit(Job& job, const Facts& facts);

}  // namespace csi_shim
