#pragma once

#include <map>
#include <stop_token>
#include <vector>

#include "reconcile/reconciler.h"

namespace csi_shim {

// For each volume that a resync found sound, a number that sums up its files and its mount points.
using SoundVolumes = std::map<VolumeKey, std::uint64_t>;

// Reads every record, and checks that every mount is there. It changes nothing on the node and
// reports nothing itself: all that it gives is the keys that need a Reconcile. A volume is not read
// again while its number in `sound`, which the last resync left there, still holds.
Result<std::vector<VolumeKey>> Resync(const ReconcileParts& parts, const Reconciler& reconciler,
                                      SoundVolumes& sound, std::stop_token stop);

// The same for mounts that are impaired, broken or hung. It takes seconds when one hangs, so it
// runs apart.
Result<std::vector<VolumeKey>> ProbeMounts(const ReconcileParts& parts, std::stop_token stop);

}  // namespace csi_shim
