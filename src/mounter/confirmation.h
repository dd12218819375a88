// Noting what the kernel shows once the driver has answered: which mount is the volume's, and what
// lies under it.
#pragma once

#include "mounter/job.h"

namespace csi_shim {

// Sends a stage or a publish for `path`. Its new mount will differ from the last one there, so that
// identity is dropped first, in case we die before we have looked.
Result<void> ExpectingNewMount(Job& job, const Record& record, const AbsolutePath& path,
                               const std::function<Result<void>()>& forward_call);

// For the staging path or a target. Nothing if it cannot be told from a stranger's.
Result<std::optional<MountIdentity>> IdentityToNote(Job& job, const AbsolutePath& path,
                                                    const Occupant& occupant, bool shows_staging);
// Only if possible: without it, any mount there passes for the volume's.
void NoteIdentity(Job& job, const Record& record, const std::optional<MountIdentity>& identity);

// The volume's footprints, and those of what is mounted for it at or under `path`.
Result<std::vector<Footprint>> FootprintsWith(Job& job, const AbsolutePath& path);
// Saves those if possible, for a teardown or for a call that was not confirmed.
Result<void> NoteFootprints(Job& job, const AbsolutePath& path);

// For when the driver has taken a disk away, or has given the volume a new one.
void ForgetVanishedDevices(Job& job);

}  // namespace csi_shim
