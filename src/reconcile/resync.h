#pragma once

#include <stop_token>
#include <vector>

#include "reconcile/reconciler.h"

namespace csi_shim {

// A full look at the records and at the health of every mount. It changes nothing on the node and
// reports nothing itself: all that it gives is the keys that need a Reconcile.
Result<std::vector<VolumeKey>> Resync(const ReconcileParts& parts, const Reconciler& reconciler,
                                      std::stop_token stop);

// The same for mounts that are broken or hung. It takes seconds when one hangs, so it runs apart.
Result<std::vector<VolumeKey>> ProbeMounts(const ReconcileParts& parts, std::stop_token stop);

}  // namespace csi_shim
