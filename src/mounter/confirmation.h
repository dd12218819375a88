// Noting what the kernel shows once the driver has answered: which mount is the volume's, and what
// lies under it.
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

// The volume's record, with the footprints of what is mounted for it at or under `path`.
Result<VolumeRecord> RecordWithFootprints(Job& job, const AbsolutePath& path);
// Saves that if there is room, for a teardown or for a call that was not confirmed.
Result<void> NoteFootprints(Job& job, const AbsolutePath& path);

// For when the driver has taken a disk away, or has given the volume a new one.
void ForgetVanishedDevices(Job& job);

}  // namespace csi_shim
