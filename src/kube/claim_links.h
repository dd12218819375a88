// A path for each claim that outlasts its pods: <root>/claims/<namespace>/<claim>.
#pragma once

#include <vector>

#include "model/request.h"
#include "store/state_root.h"

namespace csi_shim::kube {

AbsolutePath LinkOfClaim(const Layout& layout, const PodClaim& names);

// Makes the links lead to `published`, and removes every other, so that none leads to a bare
// directory. Of several pods with one claim it prefers a writer, and then the one it has. One
// thread at a time may call it.
Result<void> LinkClaims(const StateRoot& root, const std::vector<DesiredMount>& published);

}  // namespace csi_shim::kube
