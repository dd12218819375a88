#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "model/grpc_status.h"
#include "reconcile/scheduler.h"
#include "store/desired_mounts.h"

namespace csi_shim {

struct DesiredEntry {
  enum class Kind {
    kDesired,
    kWithdrawn,
    kUndeclared,  // Mounted for an owner whose entry cannot be found. Left exactly as it is.
  };

  DesiredMount mount;
  Kind kind = Kind::kDesired;
  std::uint64_t serial = 0;  // Changes when the entry does.
  std::uint64_t asking = 0;  // Changes whenever it is asked for, even unchanged.
  bool has_failed = false;   // The latest attempt.
  int grpc_status = 0;       // The driver's, if it failed that one.

  bool IsTurnedDown() const {
    return kind == Kind::kDesired && csi_shim::IsTurnedDown(grpc_status);
  }
};

// One accepted request, for its caller to wait on.
struct DesiredChange {
  std::string owner;
  std::optional<AbsolutePath> target;  // Unset: all of the owner's.
  std::vector<DesiredMount> mounts;
  std::set<AbsolutePath> leaving;
  bool fails_fast =
      false;  // Whether the wait ends once the driver has turned one of `mounts` down.
};

// One line of a dry run.
struct PlannedChange {
  std::string action;  // "unmount", "mount", or "update" for a change that needs neither.
  VolumeId volume;
  std::string target;
};

// What the daemon's users want, kept on the disk and indexed in memory. A change is checked whole,
// and is durable before it returns. Thread-safe.
class DesiredState {
 public:
  // Told, with no lock held, of each volume that needs a Reconcile.
  using Listener = std::function<void(const VolumeKey&, OnBackoff)>;

  DesiredState(StateRoot& root, Listener listener) : root_(root), listener_(std::move(listener)) {}

  // Call it once, before all else. A damaged file is logged, and withdraws nothing. What was
  // only for an earlier boot is withdrawn.
  Result<void> Load();

  // Makes `mounts` the whole set of `owner`. Refuses to take a mount away unless `prune` is set.
  // Targets are resolved already, and options and endpoints normalized.
  Result<DesiredChange> Apply(const std::string& owner, const std::vector<DesiredMount>& mounts,
                              bool prune);
  // What that would change, or its refusal.
  Result<std::vector<PlannedChange>> Preview(const std::string& owner,
                                             const std::vector<DesiredMount>& mounts, bool prune);
  // Refuses to replace a mount.
  Result<DesiredChange> Add(const DesiredMount& mount);
  // One that was never desired is fine.
  Result<DesiredChange> Withdraw(const std::string& owner, const AbsolutePath& target);

  // Has what failed earlier tried again now. Waits until the change is carried out, and gives the
  // entries that still are not when the call ends. An error if a later request has taken any of it
  // back.
  Result<std::vector<DesiredEntry>> AwaitConverged(const DesiredChange& change, const Call& call);

  std::vector<DesiredEntry> Of(const VolumeKey& key) const;
  // Those of `owner` whose targets are in `directory`.
  std::vector<DesiredEntry> Under(std::string_view owner, const AbsolutePath& directory) const;
  std::vector<VolumeKey> Keys() const;
  std::vector<VolumeKey> UnconvergedKeys() const;
  bool IsCurrent(const VolumeKey& key, const DesiredEntry& entry) const;

  // The reconciler's reports. Each is ignored if the entry has changed since it was read.
  void MarkMounted(const VolumeKey& key, const DesiredEntry& entry);
  void MarkFailed(const VolumeKey& key, const DesiredEntry& entry, int grpc_status);
  Result<void> MarkReleased(const VolumeKey& key, const DesiredEntry& entry);
  // Brings the undeclared targets of a volume into line with its records.
  void NoteRecords(const VolumeState& state);

 private:
  // A volume and a target have at most one withdrawn entry, and one of the other kinds.
  struct Slot {
    VolumeKey key;
    AbsolutePath target;
    bool withdrawn = false;

    friend std::strong_ordering operator<=>(const Slot&, const Slot&) = default;
  };
  using Marks = std::map<VolumeKey, OnBackoff>;

  // A change whose caller waits for changing_. Whoever has that may commit it.
  struct Request {
    DesiredChange& change;
    const std::function<Result<void>(DesiredChange&)>& check;
    std::optional<Result<void>> outcome;
  };

  static Slot SlotOf(const DesiredMount& mount, bool withdrawn);

  // These need changing_ to themselves, or else mutex_.
  const DesiredEntry* Find(const Slot& slot) const;
  const DesiredEntry* EntryAt(const AbsolutePath& target) const;
  Result<void> CheckStillDesired(const DesiredChange& change) const;

  // These need changing_.
  Result<void> CheckPlaces(const std::vector<DesiredMount>& mounts,
                           const std::set<AbsolutePath>& leaving) const;
  Result<void> CheckNothingIsLost(const std::vector<DesiredMount>& mounts,
                                  const std::set<AbsolutePath>& leaving) const;
  // Checks an owner's whole set, and adds the targets that it leaves out to the change.
  Result<void> CheckWholeSet(DesiredChange& change, bool prune) const;
  DesiredFileChanges PlanChanges(const std::vector<DesiredMount>& mounts,
                                 const std::set<AbsolutePath>& leaving) const;
  Result<void> Commit(const DesiredChange& change, Marks& marks);
  // Takes `own` off the queue, with the others that can share its syncs.
  std::vector<Request*> TakeRequests(Request& own);
  void CommitTogether(const std::vector<Request*>& requests, Marks& marks);
  Result<void> Reload(Marks& marks);

  // These need both.
  void Insert(const DesiredMount& mount, DesiredEntry::Kind kind) CSI_REQUIRES(mutex_);
  void Erase(const Slot& slot) CSI_REQUIRES(mutex_);
  void MarkConverged(const std::string& owner, const Slot& slot) CSI_REQUIRES(mutex_);

  std::unique_lock<std::shared_mutex> LockForChange();
  // `check` runs under changing_, and may complete the change.
  Result<DesiredChange> Change(DesiredChange change,
                               const std::function<Result<void>(DesiredChange&)>& check);

  StateRoot& root_;
  Listener listener_;

  // Writers hold changing_ across the disk's work, and mutex_ only to touch memory, so readers
  // never wait for a sync. Releases share changing_, since each touches only its own entry. All
  // queue for it at turnstile_, so that a stream of releases cannot keep a change waiting.
  Mutex turnstile_;
  std::shared_mutex changing_;
  mutable Mutex mutex_;
  std::map<Slot, DesiredEntry> entries_;
  std::map<AbsolutePath, VolumeKey> by_target_;  // Of the entries that are not withdrawn.
  std::set<std::pair<AbsolutePath, VolumeKey>> withdrawn_by_target_;
  std::map<std::string, std::set<Slot>> unconverged_ CSI_GUARDED_BY(mutex_);  // By owner.
  std::vector<Request*> requests_ CSI_GUARDED_BY(mutex_);
  std::condition_variable_any converged_;
  std::uint64_t counter_ CSI_GUARDED_BY(mutex_) = 0;
};

}  // namespace csi_shim
