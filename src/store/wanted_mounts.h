// What the daemon's users have asked for: a file per target. Withdrawing renames the file, so one
// that is merely missing or damaged withdraws nothing.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/state_root.h"
#include "volume/state.h"

namespace csi_shim {

// Durable when they return. Their caller is the one daemon, which keeps its writes of one target
// apart.
Result<void> SaveWanted(StateRoot& root, const std::vector<WantedMount>& mounts);
Result<void> SaveWithdrawn(StateRoot& root, const std::vector<AbsolutePath>& targets);

// Forgets a withdrawal that has been carried out.
Result<void> RemoveWithdrawn(StateRoot& root, const AbsolutePath& target);

struct StoredWish : Stored<WantedMount> {
  bool withdrawn = false;
};

Result<std::vector<StoredWish>> ReadWishes(const StateRoot& root);

Result<bool> IsWithdrawn(const StateRoot& root, const AbsolutePath& target);

// Refuses a target that another owner has asked for, although it may not be mounted yet.
Result<void> CheckNotWantedByAnother(const StateRoot& root, const AbsolutePath& target,
                                     std::string_view owner);

}  // namespace csi_shim
