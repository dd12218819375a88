// Noting what the kernel shows once the driver has answered: which mount is the volume's, and which
// block devices the volume alone has.
#pragma once

#include "mounter/job.h"

namespace csi_shim {

// Sends a stage or a publish for `path`. The mount that it makes is bound to differ from the last
// one there, so the note of that must not stand if we die before we have looked.
Result<void> ExpectingNewMount(Job& job, const AbsolutePath& path,
                               const std::function<Result<void>()>& forward_call);

// What is mounted at or below the staging path now, for the volume's record.
Result<StagingMount> DescribeStagingMount(const MounterParts& parts, const VolumeState& state);

// For the staging path or a target.
Result<void> NoteMount(Job& job, const AbsolutePath& path, const Occupant& occupant,
                       bool shows_staging);

// The volume's record with the device at a target added, if it is new and the volume's alone.
Result<std::optional<VolumeRecord>> RecordWithDeviceAt(Job& job, const AbsolutePath& path,
                                                       const Occupant& occupant);

// For when the driver has taken a disk away, or has given the volume a new one.
void ForgetVanishedDevices(Job& job);

// Notes which device the teardown must free, for a call that was not confirmed.
Result<void> NoteUnconfirmedDevice(Job& job, const AbsolutePath& path);

}  // namespace csi_shim
