// DesiredState's index, and what the reconciler asks of it. desired_changes.cc has the changes.
#include "reconcile/desired_state.h"

#include <algorithm>

#include "base/log.h"
#include "reconcile/wish_rules.h"

namespace csi_shim {

DesiredState::Slot DesiredState::SlotOf(const WantedMount& mount, bool withdrawn) {
  return {*VolumeKey::Of(mount.request.volume), mount.request.target, withdrawn};
}

const Wish* DesiredState::Find(const Slot& slot) const {
  const auto found = wishes_.find(slot);
  return found == wishes_.end() ? nullptr : &found->second;
}

const Wish* DesiredState::Holder(const AbsolutePath& target) const {
  const auto found = holders_.find(target);
  return found == holders_.end() ? nullptr : Find({found->second, target});
}

void DesiredState::Insert(const WantedMount& mount, Wish::Kind kind) {
  const Slot slot = SlotOf(mount, kind == Wish::Kind::kWithdrawn);
  Erase(slot);
  ++counter_;
  wishes_.emplace(slot, Wish{mount, kind, counter_, counter_});
  if (!slot.withdrawn) holders_.insert_or_assign(slot.target, slot.key);
  if (kind != Wish::Kind::kUndeclared) unsettled_[mount.owner].insert(slot);
}

void DesiredState::Erase(const Slot& slot) {
  const auto found = wishes_.find(slot);
  if (found == wishes_.end()) return;
  MarkSettled(found->second.mount.owner, slot);
  if (!slot.withdrawn) holders_.erase(slot.target);
  wishes_.erase(found);
}

void DesiredState::MarkSettled(const std::string& owner, const Slot& slot) {
  const auto open = unsettled_.find(owner);
  if (open == unsettled_.end() || open->second.erase(slot) == 0) return;
  if (open->second.empty()) unsettled_.erase(open);
  settled_.notify_all();
}

std::unique_lock<std::shared_mutex> DesiredState::LockForChange() {
  const std::lock_guard turn(turnstile_);
  return std::unique_lock(changing_);
}

Result<void> DesiredState::Load() {
  const auto changing = LockForChange();
  return Reload();
}

Result<void> DesiredState::Reload() {
  CSI_TRY(RemoveUnfinishedWishes(root_));
  std::vector<StoredWish> stored = CSI_TRY(ReadWishes(root_));
  // A predecessor may have died short of its sync, and a repeated request would change nothing.
  if (CSI_TRY(root_.disk().KindOf(root_.layout().Wanted())) != FileKind::kMissing) {
    CSI_TRY(root_.disk().Sync(root_.layout().Wanted()));
  }
  std::ranges::stable_sort(stored, {}, &StoredWish::withdrawn);
  const std::lock_guard lock(mutex_);
  wishes_.clear();
  holders_.clear();
  unsettled_.clear();
  for (const StoredWish& wish : stored) {
    if (!wish.record) {
      Log(LogLevel::kWarning, "a wanted mount is unreadable, and is left as it is: {}",
          wish.damage);
      continue;
    }
    // A crash while a withdrawn mount was wanted again leaves both files.
    const Wish* wanted = Holder(wish.record->request.target);
    if (wish.withdrawn && wanted != nullptr && IsSameMount(wanted->mount, *wish.record)) {
      CSI_TRY(RemoveWithdrawn(root_, *wish.record));
      continue;
    }
    Insert(*wish.record, wish.withdrawn ? Wish::Kind::kWithdrawn : Wish::Kind::kWanted);
  }
  return {};
}

std::vector<Wish> DesiredState::Of(const VolumeKey& key) const {
  const std::lock_guard lock(mutex_);
  std::vector<Wish> found;
  for (auto entry = wishes_.lower_bound({key}); entry != wishes_.end() && entry->first.key == key;
       ++entry) {
    found.push_back(entry->second);
  }
  return found;
}

std::vector<Wish> DesiredState::Under(std::string_view owner, const AbsolutePath& directory) const {
  const std::lock_guard lock(mutex_);
  std::vector<Wish> found;
  for (const auto& [slot, wish] : wishes_) {
    if (slot.target.IsAtOrUnder(directory) && wish.mount.owner == owner) found.push_back(wish);
  }
  return found;
}

std::vector<VolumeKey> DesiredState::Keys() const {
  const std::lock_guard lock(mutex_);
  std::vector<VolumeKey> keys;
  for (const auto& [slot, wish] : wishes_) {
    if (keys.empty() || keys.back() != slot.key) keys.push_back(slot.key);
  }
  return keys;
}

bool DesiredState::IsCurrent(const VolumeKey& key, const Wish& wish) const {
  const std::lock_guard lock(mutex_);
  const Wish* now = Find({key, wish.mount.request.target, wish.kind == Wish::Kind::kWithdrawn});
  return now != nullptr && now->serial == wish.serial;
}

void DesiredState::MarkMounted(const VolumeKey& key, const Wish& wish) {
  const Slot slot = {key, wish.mount.request.target};
  const std::lock_guard lock(mutex_);
  const Wish* now = Find(slot);
  if (now != nullptr && now->asking == wish.asking) MarkSettled(wish.mount.owner, slot);
}

Result<void> DesiredState::MarkReleased(const VolumeKey& key, const Wish& wish) {
  std::optional<VolumeKey> next;
  {
    std::unique_lock turn(turnstile_);
    const std::shared_lock changing(changing_);
    turn.unlock();
    if (!IsCurrent(key, wish)) return {};
    const AbsolutePath& target = wish.mount.request.target;
    CSI_TRY(RemoveWithdrawn(root_, wish.mount));
    if (const auto holder = holders_.find(target); holder != holders_.end()) {
      // A power cut must not bring it back to take away a later mount of the same volume there.
      CSI_TRY(root_.disk().Sync(root_.layout().Wanted()));
      next = holder->second;
    }
    const std::lock_guard lock(mutex_);
    Erase({key, target, true});
  }
  if (next) listener_(*next, OnBackoff::kReset);
  return {};
}

void DesiredState::NoteRecords(const VolumeState& state) {
  const auto differences = [&] {
    std::pair<std::vector<WantedMount>, std::vector<Slot>> added_and_gone;
    for (const Target* user : state.Users()) {
      const auto& record = user->record;
      if (!record || record->owner == kManualOwner || Find({state.key, record->path}) ||
          Find({state.key, record->path, true})) {
        continue;
      }
      added_and_gone.first.push_back(
          {{record->volume, record->path, {}, record->options}, {}, record->owner});
    }
    for (auto entry = wishes_.lower_bound({state.key});
         entry != wishes_.end() && entry->first.key == state.key; ++entry) {
      const Target* target = state.FindTarget(entry->first.target);
      if (entry->second.kind == Wish::Kind::kUndeclared &&
          (target == nullptr || target->released)) {
        added_and_gone.second.push_back(entry->first);
      }
    }
    return added_and_gone;
  };
  // Nearly always there are none, and then no writer need be waited for.
  if (const std::lock_guard lock(mutex_); differences() == decltype(differences())()) return;
  const auto changing = LockForChange();
  const std::lock_guard lock(mutex_);
  const auto [added, gone] = differences();
  for (const Slot& slot : gone) Erase(slot);
  for (const WantedMount& mount : added) {
    if (Holder(mount.request.target) != nullptr) continue;
    Log(LogLevel::kWarning,
        "{} is mounted for owner {}, whose wish is lost; it stays until withdrawn",
        mount.request.target, mount.owner);
    Insert(mount, Wish::Kind::kUndeclared);
  }
}

std::vector<Wish> DesiredState::AwaitSettled(const std::string& owner,
                                             const std::optional<AbsolutePath>& target,
                                             const Call& call) {
  const auto matters = [&](const Slot& slot) { return !target || slot.target == *target; };
  std::unique_lock lock(mutex_);
  settled_.wait_until(lock, call.stop, DeadlineOf(call), [&] {
    const auto open = unsettled_.find(owner);
    return open == unsettled_.end() || std::ranges::none_of(open->second, matters);
  });
  std::vector<Wish> left;
  if (const auto open = unsettled_.find(owner); open != unsettled_.end()) {
    for (const Slot& slot : open->second) {
      if (matters(slot)) left.push_back(*Find(slot));
    }
  }
  return left;
}

}  // namespace csi_shim
