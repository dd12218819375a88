// The reader: records and the kernel, as the planner's facts. Nothing here changes anything or
// enters a mounted filesystem.
#pragma once

#include "model/state.h"
#include "mounter/parts.h"
#include "planner/facts.h"

namespace csi_shim {

// The engine, list, doctor and the resync all judge a path by these two.
Result<MountState> StateOfStaging(const MounterParts& parts, const VolumeState& state);
// `target` is null for a path that has no record.
Result<MountState> StateOfTarget(const MounterParts& parts, const VolumeState& state,
                                 const AbsolutePath& path, const Target* target);

// All that needs no question. The engine and the resync both plan from it.
Result<Facts> Observe(const MounterParts& parts, const VolumeState& state, const Goal& goal,
                      const Suspicions& suspicions);

// Whether a disk that the driver confirmed in this boot has gone since.
Result<bool> HasLostDevice(const MounterParts& parts, const VolumeState& state);

// Whether an unmounted `target` is anything but missing, an empty directory or an empty file. The
// sorted `drivers_files` do not count.
Result<bool> HasContent(const MounterParts& parts, const AbsolutePath& target,
                        const std::vector<std::string>& drivers_files = {});

}  // namespace csi_shim
