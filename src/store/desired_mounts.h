// What the daemon's users have asked for: a record per target. Withdrawing marks the record, so one
// that is merely missing or damaged withdraws nothing. Only the one daemon of a root writes them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/state.h"
#include "store/state_root.h"

namespace csi_shim {

struct DesiredFileChanges {
  std::vector<DesiredMount> withdrawn;  // Desired or mounted until now.
  // Withdrawn, now or earlier, at a target whose file one of `desired` takes over.
  std::vector<DesiredMount> displaced;
  std::vector<AbsolutePath> abandoned;  // Desired, but never started, so there is nothing to undo.
  std::vector<DesiredMount> desired;
  std::vector<DesiredMount> reprieved;  // Withdrawn, and desired again before that was carried out.
};

// Durable when it returns. All that needs room is written first, so a full disk changes nothing. A
// mount whose file is lost, with no room for a new one, is withdrawn only until the daemon stops.
Result<void> SaveDesired(StateRoot& root, const DesiredFileChanges& changes);

// Whether its file is there and says just that.
bool IsSavedAsDesired(const StateRoot& root, const DesiredMount& mount);

// Forgets a withdrawal that has been carried out.
Result<void> RemoveWithdrawn(StateRoot& root, const DesiredMount& mount);

// For a displaced one, readable or not: its name alone tells the target and the volume.
bool HasWithdrawnFile(const StateRoot& root, const DesiredMount& mount);

// Syncs what a crash left unsynced, and removes SaveDesired's temporary files, and empty
// directories of target links.
Result<void> FinishInterruptedWrites(StateRoot& root);

struct StoredDesired : Stored<DesiredMount> {
  bool withdrawn = false;
};

// A target can have a desired mount and withdrawn ones, of other volumes or with other options.
// Those that lack `text`, such as a handle or a key, may be left out.
Result<std::vector<StoredDesired>> ReadDesired(const StateRoot& root, std::string_view text = "");

// Nothing if that path has none, or it is unreadable.
std::optional<DesiredMount> ReadDesiredAt(const StateRoot& root, const AbsolutePath& target);

bool IsWithdrawn(const StateRoot& root, const AbsolutePath& target);

}  // namespace csi_shim
