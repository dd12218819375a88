// Volumes as list and inspect show them. No flag, context value or secret appears.
#pragma once

#include <string>
#include <vector>

#include "cli/invocation.h"
#include "cli/pod_namer.h"
#include "mounter/inventory.h"

namespace csi_shim::cli {

// Every volume on the root, or those of the driver that --driver names. With `all`, also those
// that are only created.
Result<std::vector<VolumeStatus>> GatherVolumes(Invocation& invocation, bool all);

// The same for one that we have staged, with no look at any other's mounts. Unset for all others.
Result<std::optional<VolumeStatus>> GatherOwnVolume(Invocation& invocation, const VolumeId& volume);

std::string ListDocument(const std::vector<VolumeStatus>& volumes, const PodNamer& pods);
std::string ListTable(const std::vector<VolumeStatus>& volumes, const PodNamer& pods, bool all);

std::string DescribePendingGrowth(std::int64_t bytes);

// `mounts` are those at and under the staging path.
std::string InspectDocument(const VolumeStatus& volume, const MountList& mounts,
                            const PodNamer& pods, bool reveals);
// What cli/volume_tree.h does not show.
std::string InspectText(const VolumeStatus& volume, bool reveals);

}  // namespace csi_shim::cli
