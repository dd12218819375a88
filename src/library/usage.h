// How full the mounted volumes are.
#pragma once

#include <vector>

#include "mounter/mounter.h"
#include "reconcile/volume_report.h"

namespace csi_shim {

// A target of the volume, or else its staging path. Unset if nothing is mounted at any.
std::optional<AbsolutePath> WhereToMeasure(const MountTable& mounts, const VolumeReport& volume);

// What the kernel says of each. One that has not answered when `call` ends has only a condition.
std::vector<VolumeStats> MeasureInKernel(const std::vector<AbsolutePath>& paths, const Call& call);

// Puts each driver's word in place of the kernel's, since only that knows of a quota. One that does
// not give it before the operation's deadline leaves the kernel's.
void AskDriversForStats(const Mounter& mounter, const std::vector<VolumeStatus>& volumes,
                        const Operation& operation, std::vector<VolumeStats>& stats);

}  // namespace csi_shim
