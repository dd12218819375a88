// DesiredState's index, and what the reconciler asks of it. desired_changes.cc has the changes.
#include "reconcile/desired_state.h"

#include <algorithm>

#include "base/log.h"
#include "reconcile/desired_rules.h"

namespace csi_shim {

DesiredState::Slot DesiredState::SlotOf(const DesiredMount& mount, bool withdrawn) {
  return {*VolumeKey::Of(mount.request.volume), mount.request.target, withdrawn};
}

const DesiredEntry* DesiredState::Find(const Slot& slot) const {
  const auto found = entries_.find(slot);
  return found == entries_.end() ? nullptr : &found->second;
}

const DesiredEntry* DesiredState::EntryAt(const AbsolutePath& target) const {
  const auto found = by_target_.find(target);
  return found == by_target_.end() ? nullptr : Find({found->second, target});
}

void DesiredState::Insert(const DesiredMount& mount, DesiredEntry::Kind kind) {
  const Slot slot = SlotOf(mount, kind == DesiredEntry::Kind::kWithdrawn);
  Erase(slot);
  ++counter_;
  entries_.emplace(slot, DesiredEntry{mount, kind, counter_, counter_});
  if (slot.withdrawn) {
    withdrawn_by_target_.emplace(slot.target, slot.key);
  } else {
    by_target_.insert_or_assign(slot.target, slot.key);
  }
  if (kind != DesiredEntry::Kind::kUndeclared) unconverged_[mount.owner].insert(slot);
  converged_.notify_all();
}

void DesiredState::Erase(const Slot& slot) {
  const auto found = entries_.find(slot);
  if (found == entries_.end()) return;
  MarkConverged(found->second.mount.owner, slot);
  if (slot.withdrawn) {
    withdrawn_by_target_.erase({slot.target, slot.key});
  } else {
    by_target_.erase(slot.target);
  }
  entries_.erase(found);
  if (!slot.withdrawn) ++counter_;
  converged_.notify_all();
}

void DesiredState::MarkConverged(const std::string& owner, const Slot& slot) {
  const auto open = unconverged_.find(owner);
  if (open == unconverged_.end() || open->second.erase(slot) == 0) return;
  if (open->second.empty()) unconverged_.erase(open);
  converged_.notify_all();
}

std::unique_lock<std::shared_mutex> DesiredState::LockForChange() {
  const MutexLock turn(turnstile_);
  return std::unique_lock(changing_);
}

Result<void> DesiredState::Load() {
  const auto changing = LockForChange();
  Marks unused;
  CSI_TRY(Reload(unused));
  DesiredChange reboot;
  for (const auto& [slot, entry] : entries_) {
    const auto& boot = entry.mount.only_in_boot;
    if (!slot.withdrawn && boot && *boot != root_.boot_id()) reboot.leaving.insert(slot.target);
  }
  return reboot.leaving.empty() ? Result<void>() : Commit(reboot, unused);
}

// An entry that the disk still has stays as it is, with whoever waits for it or works on it.
Result<void> DesiredState::Reload(Marks& marks) {
  CSI_TRY(FinishInterruptedWrites(root_));
  std::vector<StoredDesired> stored = CSI_TRY(ReadDesired(root_));
  std::ranges::stable_sort(stored, {}, &StoredDesired::withdrawn);
  std::map<Slot, const DesiredMount*> on_disk;
  for (const StoredDesired& file : stored) {
    if (!file.body) {
      Log(LogLevel::kWarning, "a desired mount is unreadable, and is left as it is: {}",
          file.damage);
      continue;
    }
    // A crash while a withdrawn mount was desired again leaves both files.
    const auto desired = on_disk.find(SlotOf(*file.body, false));
    if (file.withdrawn && desired != on_disk.end() && IsSameMount(*desired->second, *file.body)) {
      CSI_TRY(RemoveWithdrawn(root_, *file.body));
    } else {
      on_disk.emplace(SlotOf(*file.body, file.withdrawn), &*file.body);
    }
  }
  const MutexLock lock(mutex_);
  std::vector<Slot> outdated;
  for (const auto& [slot, entry] : entries_) {
    const auto file = on_disk.find(slot);
    const bool is_undeclared = entry.kind == DesiredEntry::Kind::kUndeclared;
    if (file != on_disk.end() && *file->second == entry.mount && !is_undeclared) {
      on_disk.erase(file);
    } else {
      outdated.push_back(slot);
    }
  }
  for (const Slot& slot : outdated) {
    // A file that is merely missing withdraws nothing.
    const bool was_replaced =
        on_disk.contains(slot) || on_disk.contains({slot.key, slot.target, true});
    if (!slot.withdrawn && !was_replaced) continue;
    Erase(slot);
    marks[slot.key] = OnBackoff::kReset;
  }
  for (const auto& [slot, mount] : on_disk) {
    const DesiredEntry* present = slot.withdrawn ? nullptr : EntryAt(slot.target);
    if (present != nullptr) Erase(SlotOf(present->mount, false));
    Insert(*mount, slot.withdrawn ? DesiredEntry::Kind::kWithdrawn : DesiredEntry::Kind::kDesired);
    marks[slot.key] = OnBackoff::kReset;
  }
  return {};
}

std::vector<DesiredEntry> DesiredState::Of(const VolumeKey& key) const {
  const MutexLock lock(mutex_);
  std::vector<DesiredEntry> found;
  for (auto entry = entries_.lower_bound({key}); entry != entries_.end() && entry->first.key == key;
       ++entry) {
    found.push_back(entry->second);
  }
  return found;
}

std::vector<DesiredEntry> DesiredState::Under(std::string_view owner,
                                              const AbsolutePath& directory) const {
  const MutexLock lock(mutex_);
  std::vector<DesiredEntry> found;
  const auto add = [&](const auto& index, const auto& first, bool withdrawn) {
    for (auto at = index.lower_bound(first);
         at != index.end() && at->first.str().starts_with(directory.str()); ++at) {
      const DesiredEntry& entry = *Find({at->second, at->first, withdrawn});
      if (at->first.IsAtOrUnder(directory) && entry.mount.owner == owner) found.push_back(entry);
    }
  };
  add(by_target_, directory, false);
  add(withdrawn_by_target_, std::pair(directory, VolumeKey::FromDirectories("", "")), true);
  return found;
}

std::vector<VolumeKey> DesiredState::Keys() const {
  const MutexLock lock(mutex_);
  std::vector<VolumeKey> keys;
  for (const auto& [slot, entry] : entries_) {
    if (keys.empty() || keys.back() != slot.key) keys.push_back(slot.key);
  }
  return keys;
}

std::vector<VolumeKey> DesiredState::UnconvergedKeys() const {
  const MutexLock lock(mutex_);
  std::vector<VolumeKey> keys;
  for (const auto& [owner, slots] : unconverged_) {
    for (const Slot& slot : slots) keys.push_back(slot.key);
  }
  return keys;
}

bool DesiredState::IsCurrent(const VolumeKey& key, const DesiredEntry& entry) const {
  const MutexLock lock(mutex_);
  const DesiredEntry* now =
      Find({key, entry.mount.request.target, entry.kind == DesiredEntry::Kind::kWithdrawn});
  return now != nullptr && now->serial == entry.serial;
}

void DesiredState::MarkMounted(const VolumeKey& key, const DesiredEntry& entry) {
  const Slot slot = {key, entry.mount.request.target};
  const MutexLock lock(mutex_);
  const auto now = entries_.find(slot);
  if (now == entries_.end()) return;
  now->second.has_failed = false;
  now->second.grpc_status = 0;
  if (now->second.asking == entry.asking) MarkConverged(entry.mount.owner, slot);
}

void DesiredState::MarkFailed(const VolumeKey& key, const DesiredEntry& entry, int grpc_status) {
  const MutexLock lock(mutex_);
  const auto now = entries_.find(
      {key, entry.mount.request.target, entry.kind == DesiredEntry::Kind::kWithdrawn});
  if (now == entries_.end() || now->second.serial != entry.serial) return;
  now->second.has_failed = true;
  now->second.grpc_status = grpc_status;
  converged_.notify_all();
}

Result<void> DesiredState::MarkReleased(const VolumeKey& key, const DesiredEntry& entry) {
  std::optional<VolumeKey> next;
  {
    MutexLock turn(turnstile_);
    const std::shared_lock changing(changing_);
    turn.unlock();
    if (!IsCurrent(key, entry)) return {};
    const AbsolutePath& target = entry.mount.request.target;
    CSI_TRY(RemoveWithdrawn(root_, entry.mount));
    if (const auto present = by_target_.find(target); present != by_target_.end()) {
      // A power cut must not bring it back to take away a later mount of the same volume there.
      CSI_TRY(root_.disk().Sync(root_.layout().Wanted()));
      next = present->second;
    }
    const MutexLock lock(mutex_);
    Erase({key, target, true});
  }
  if (next) listener_(*next, OnBackoff::kReset);
  return {};
}

void DesiredState::NoteRecords(const VolumeState& state) {
  const auto differences = [&] {
    std::pair<std::vector<DesiredMount>, std::vector<Slot>> added_and_gone;
    for (const Target* user : state.Users()) {
      const auto& record = user->body;
      if (!record || IsManual(record->owner) || Find({state.key, record->path}) ||
          Find({state.key, record->path, true})) {
        continue;
      }
      added_and_gone.first.push_back(
          {{record->volume, record->path, {}, record->options}, {}, record->owner});
    }
    for (auto entry = entries_.lower_bound({state.key});
         entry != entries_.end() && entry->first.key == state.key; ++entry) {
      const Target* target = state.FindTarget(entry->first.target);
      if (entry->second.kind == DesiredEntry::Kind::kUndeclared &&
          (target == nullptr || target->released)) {
        added_and_gone.second.push_back(entry->first);
      }
    }
    return added_and_gone;
  };
  // Nearly always there are none, and then no writer need be waited for.
  if (const MutexLock lock(mutex_); differences() == decltype(differences())()) return;
  const auto changing = LockForChange();
  const MutexLock lock(mutex_);
  const auto [added, gone] = differences();
  for (const Slot& slot : gone) Erase(slot);
  for (const DesiredMount& mount : added) {
    if (EntryAt(mount.request.target) != nullptr) {
      // Its successor would wait for ever on a withdrawal whose file is damaged.
      if (HasWithdrawnFile(root_, mount)) Insert(mount, DesiredEntry::Kind::kWithdrawn);
      continue;
    }
    Log(LogLevel::kWarning,
        "{} is mounted for owner {}, whose entry is lost; it stays until withdrawn",
        mount.request.target, mount.owner);
    Insert(mount, DesiredEntry::Kind::kUndeclared);
  }
}

Result<void> DesiredState::CheckStillDesired(const DesiredChange& change) const {
  for (const DesiredMount& mount : change.mounts) {
    const DesiredEntry* present = EntryAt(mount.request.target);
    if (present != nullptr && IsSameMount(present->mount, mount)) continue;
    return Refused("a later request withdrew or replaced the mount at {}", mount.request.target);
  }
  for (const AbsolutePath& target : change.leaving) {
    const DesiredEntry* present = EntryAt(target);
    if (present == nullptr || present->mount.owner != change.owner) continue;
    return Refused("a later request asked for {} again", target);
  }
  return {};
}

Result<std::vector<DesiredEntry>> DesiredState::AwaitConverged(const DesiredChange& change,
                                                               const Call& call) {
  const auto matters = [&](const Slot& slot) {
    return !change.target || slot.target == change.target;
  };
  // Whoever waits should not sit out a backoff, or be told of a failure whose cause has passed.
  std::set<VolumeKey> failed;
  if (const MutexLock lock(mutex_); unconverged_.contains(change.owner)) {
    for (const Slot& slot : unconverged_.at(change.owner)) {
      DesiredEntry& entry = entries_.at(slot);
      if (!matters(slot) || !std::exchange(entry.has_failed, false)) continue;
      entry.grpc_status = 0;
      failed.insert(slot.key);
    }
  }
  for (const VolumeKey& key : failed) listener_(key, OnBackoff::kReset);

  Result<void> still_desired;
  std::uint64_t checked_at = 0;
  MutexLock lock(mutex_);
  converged_.wait_until(lock, call.stop, DeadlineOf(call), [&]() CSI_REQUIRES(mutex_) {
    if (std::exchange(checked_at, counter_) != counter_) still_desired = CheckStillDesired(change);
    const auto open = unconverged_.find(change.owner);
    return !still_desired || open == unconverged_.end() ||
           std::ranges::none_of(open->second, matters) ||
           (change.fails_fast && std::ranges::any_of(open->second, [&](const Slot& slot) {
              return matters(slot) && Find(slot)->IsTurnedDown();
            }));
  });
  CSI_TRY(still_desired);
  std::vector<DesiredEntry> left;
  if (const auto open = unconverged_.find(change.owner); open != unconverged_.end()) {
    for (const Slot& slot : open->second) {
      if (matters(slot)) left.push_back(*Find(slot));
    }
  }
  return left;
}

}  // namespace csi_shim
