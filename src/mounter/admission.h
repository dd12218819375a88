// A request as a user gave it: its target, its options, and the facts by which it is admitted.
#pragma once

#include <string_view>

#include "model/request.h"
#include "mounter/parts.h"
#include "planner/facts.h"

namespace csi_shim {

class Job;

// The one spelling of a target that a user typed. A path that already has a record keeps its own
// spelling, whatever has become of its parents.
Result<AbsolutePath> ResolveTarget(const StateRoot& root, std::string_view text);

// What can be said against a request from its text alone.
Result<void> CheckRequest(const Layout& layout, const MountRequest& request);

// Finds the driver of a forward goal, and resolves the options, which refuses those that conflict
// with earlier ones. Changes nothing.
Result<RequestFacts> ObserveRequest(Job& job, const Facts& facts);

}  // namespace csi_shim
