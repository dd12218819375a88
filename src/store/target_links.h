// Which volume a target path belongs to. A target's link is a symlink, named after the path, that
// holds the volume's key. It is made before the target's record and removed after it, under the
// path's lock.
#pragma once

#include <optional>
#include <vector>

#include "store/state_root.h"

namespace csi_shim {

// The volume that the link names. Its record there may be released, or lost in a crash.
Result<std::optional<VolumeKey>> ReadTargetLink(const StateRoot& root, const AbsolutePath& target);

// The same, only while that volume's record of the target is live.
Result<std::optional<VolumeKey>> VolumeUsingPath(const StateRoot& root, const AbsolutePath& target);

// Whether the path does not exist, and no volume is about to be published there.
Result<bool> IsVacant(const StateRoot& root, const AbsolutePath& target);

// Refuses a path that lies inside a live target, or has one directly inside it. Any deeper one
// gives the directory content, which is refused anyway.
Result<void> CheckNotNested(const StateRoot& root, const AbsolutePath& target);

// Refuses that too, and a path that is another volume's live target.
Result<void> CheckPathIsFree(const StateRoot& root, const AbsolutePath& target,
                             const VolumeKey& key);

Result<std::unique_ptr<FileLock>> LockTargetPath(StateRoot& root, const AbsolutePath& target,
                                                 const Call& call);

// Both need the path's lock.
Result<void> WriteUnsyncedTargetLink(StateRoot& root, const AbsolutePath& target,
                                     const VolumeKey& key);
// Leaves alone a link that another volume has taken over.
Result<void> RemoveTargetLink(StateRoot& root, const AbsolutePath& target, const VolumeKey& key);

// Needs no lock.
void RemoveEmptyLinkDirectory(StateRoot& root, const AbsolutePath& target);

}  // namespace csi_shim
