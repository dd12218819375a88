// What the daemon's users have asked for: a file per target. Withdrawing renames the file, so one
// that is merely missing or damaged withdraws nothing. Only the one daemon of a root writes them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/state_root.h"
#include "volume/state.h"

namespace csi_shim {

struct WishChanges {
  std::vector<WantedMount> withdrawn;   // Wanted until now. Renamed, which a full disk allows.
  std::vector<WantedMount> disowned;    // Mounted with no readable wish, and withdrawn now.
  std::vector<AbsolutePath> abandoned;  // Wanted, but never started, so there is nothing to undo.
  std::vector<WantedMount> wanted;
  std::vector<WantedMount> reprieved;  // Withdrawn, and wanted again before that was carried out.
};

// Durable when it returns. All that needs room is written first, so a full disk changes nothing.
Result<void> SaveWishes(StateRoot& root, const WishChanges& changes);

// Forgets a withdrawal that has been carried out.
Result<void> RemoveWithdrawn(StateRoot& root, const WantedMount& mount);

// Removes the temporary files that a crash in SaveWishes left.
Result<void> RemoveUnfinishedWishes(StateRoot& root);

struct StoredWish : Stored<WantedMount> {
  bool withdrawn = false;
};

// A target can have a wanted mount and withdrawn ones, of other volumes or with other options.
Result<std::vector<StoredWish>> ReadWishes(const StateRoot& root);

Result<bool> IsWithdrawn(const StateRoot& root, const AbsolutePath& target);

// Refuses a target that another owner has asked for, although it may not be mounted yet.
Result<void> CheckNotWantedByAnother(const StateRoot& root, const AbsolutePath& target,
                                     std::string_view owner);

}  // namespace csi_shim
