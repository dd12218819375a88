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

#include "reconcile/scheduler.h"
#include "store/wanted_mounts.h"

namespace csi_shim {

struct Wish {
  enum class Kind {
    kWanted,
    kWithdrawn,
    kUndeclared,  // Mounted for an owner whose wish cannot be found. Left exactly as it is.
  };

  WantedMount mount;
  Kind kind = Kind::kWanted;
  std::uint64_t serial = 0;  // Changes when the wish does.
  std::uint64_t asking = 0;  // Changes whenever it is asked for, even unchanged.
};

// What the daemon's users want, kept on the disk and indexed in memory. A change is checked whole,
// and is durable before it returns. Thread-safe.
class DesiredState {
 public:
  // Told, with no lock held, of each volume that needs a look.
  using Listener = std::function<void(const VolumeKey&, OnBackoff)>;

  DesiredState(StateRoot& root, Listener listener) : root_(root), listener_(std::move(listener)) {}

  // Call it once, before all else. A damaged file is logged, and withdraws nothing.
  Result<void> Load();

  // Makes `mounts` the whole set of `owner`. Refuses to take a mount away unless `prune` is set.
  // Targets are resolved already, and options and endpoints normalized.
  Result<void> Apply(const std::string& owner, const std::vector<WantedMount>& mounts, bool prune);
  // Refuses to replace a mount.
  Result<void> Add(const WantedMount& mount);
  // One that was never wanted is fine.
  Result<void> Withdraw(const std::string& owner, const AbsolutePath& target);

  // Waits until all that `owner` has asked for, or just `target`, is mounted or released. Gives the
  // wishes that still are not when the call ends.
  std::vector<Wish> AwaitSettled(const std::string& owner,
                                 const std::optional<AbsolutePath>& target, const Call& call);

  std::vector<Wish> Of(const VolumeKey& key) const;
  // Those of `owner` whose targets are in `directory`.
  std::vector<Wish> Under(std::string_view owner, const AbsolutePath& directory) const;
  std::vector<VolumeKey> Keys() const;
  bool IsCurrent(const VolumeKey& key, const Wish& wish) const;

  // The reconciler's reports. Each is ignored if the wish has changed since it was read.
  void MarkMounted(const VolumeKey& key, const Wish& wish);
  Result<void> MarkReleased(const VolumeKey& key, const Wish& wish);
  // Brings the undeclared targets of a volume into line with its records.
  void NoteRecords(const VolumeState& state);

 private:
  // A volume and a target have at most one withdrawn wish, and one of the other kinds.
  struct Slot {
    VolumeKey key;
    AbsolutePath target;
    bool withdrawn = false;

    friend std::strong_ordering operator<=>(const Slot&, const Slot&) = default;
  };
  using Looks = std::map<VolumeKey, OnBackoff>;

  static Slot SlotOf(const WantedMount& mount, bool withdrawn);

  // These need changing_ to themselves, or else mutex_.
  const Wish* Find(const Slot& slot) const;
  const Wish* Holder(const AbsolutePath& target) const;

  // These need changing_.
  Result<void> CheckPlaces(const std::vector<WantedMount>& mounts,
                           const std::set<AbsolutePath>& leaving) const;
  Result<void> CheckNothingIsLost(const std::vector<WantedMount>& mounts,
                                  const std::set<AbsolutePath>& leaving) const;
  WishChanges PlanChanges(const std::vector<WantedMount>& mounts,
                          const std::set<AbsolutePath>& leaving) const;
  Result<Looks> Commit(const std::vector<WantedMount>& mounts,
                       const std::set<AbsolutePath>& leaving);
  Result<void> Reload();

  // These need both.
  void Insert(const WantedMount& mount, Wish::Kind kind);
  void Erase(const Slot& slot);
  void MarkSettled(const std::string& owner, const Slot& slot);

  std::unique_lock<std::shared_mutex> LockForChange();
  Result<void> Change(const std::function<Result<Looks>()>& change);

  StateRoot& root_;
  Listener listener_;

  // Writers hold changing_ across the disk's work, and mutex_ only to touch memory, so readers
  // never wait for a sync. Releases share changing_, since each touches only its own wish. All
  // queue for it at turnstile_, so that a stream of releases cannot keep a change waiting.
  std::mutex turnstile_;
  std::shared_mutex changing_;
  mutable std::mutex mutex_;
  std::map<Slot, Wish> wishes_;
  std::map<AbsolutePath, VolumeKey> holders_;        // Of the wishes that are not withdrawn.
  std::map<std::string, std::set<Slot>> unsettled_;  // By owner. Guarded by mutex_ alone.
  std::condition_variable_any settled_;
  std::uint64_t counter_ = 0;
};

}  // namespace csi_shim
