// How DesiredState checks and takes a change.
#include <tuple>

#include "base/text.h"
#include "reconcile/desired_state.h"
#include "reconcile/wish_rules.h"
#include "store/target_claims.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

Error BelongsTo(const AbsolutePath& target, std::string_view owner) {
  return Refused("{} belongs to owner {}", target, Quoted(owner));
}

// The record of a live target, if the path has one.
Result<std::optional<Target>> ReadLiveTarget(const StateRoot& root, const AbsolutePath& path) {
  const auto key = CSI_TRY(ReadLiveClaim(root, path));
  if (!key) return std::nullopt;
  const VolumeState state = CSI_TRY(ReadVolume(root, *key));
  const Target* target = state.FindTarget(path);
  if (target == nullptr || target->released) return std::nullopt;
  return *target;
}

Result<void> CheckNotManual(const StateRoot& root, const AbsolutePath& path) {
  const auto target = CSI_TRY(ReadLiveTarget(root, path));
  if (!target || !target->record || target->record->owner != kManualOwner) return {};
  return BelongsTo(path, kManualOwner).WithHint("first run: " + UmountCommand(path));
}

}  // namespace

Result<void> DesiredState::CheckPlaces(const std::vector<WantedMount>& mounts,
                                       const std::set<AbsolutePath>& leaving) const {
  const auto stays = [&](const AbsolutePath& path) {
    return holders_.contains(path) && !leaving.contains(path);
  };
  for (const WantedMount& mount : mounts) {
    const AbsolutePath& target = mount.request.target;
    if (const Wish* holder = Holder(target)) {
      if (holder->mount.owner != mount.owner) return BelongsTo(target, holder->mount.owner);
      continue;
    }
    CSI_TRY(CheckNotManual(root_, target));
    for (AbsolutePath outer = target.Parent(); !outer.IsRoot(); outer = outer.Parent()) {
      if (stays(outer)) return Refused("{} lies inside the target {}", target, outer);
    }
    // No name sorts before "\1".
    for (auto inner = holders_.lower_bound(target / "\1");
         inner != holders_.end() && inner->first.IsAtOrUnder(target); ++inner) {
      if (stays(inner->first)) return Refused("{} would hide the target {}", target, inner->first);
    }
  }
  return {};
}

Result<void> DesiredState::CheckNothingIsLost(const std::vector<WantedMount>& mounts,
                                              const std::set<AbsolutePath>& leaving) const {
  std::vector<std::string> lost;
  lost.reserve(leaving.size());
  for (const AbsolutePath& target : leaving) lost.push_back(target.str());
  for (const WantedMount& mount : mounts) {
    const AbsolutePath& path = mount.request.target;
    const Wish* holder = Holder(path);
    if (holder == nullptr) continue;
    if (holder->mount.request.volume != mount.request.volume) {
      lost.push_back(fmt::format("{} (for another volume)", path));
    } else if (holder->kind == Wish::Kind::kWanted && !IsSameMount(holder->mount, mount)) {
      // Correcting a request that has never worked takes nothing from anyone.
      const auto target = CSI_TRY(ReadLiveTarget(root_, path));
      if (target && (target->phase == Phase::kDone || target->phase == Phase::kLapsed)) {
        lost.push_back(fmt::format("{} (to change its options)", path));
      }
    }
  }
  if (lost.empty()) return {};
  constexpr std::size_t kMostNamed = 50;
  const std::size_t count = lost.size();
  if (count > kMostNamed) {
    lost.resize(kMostNamed);
    lost.push_back(fmt::format("and {} more", count - kMostNamed));
  }
  return Refused("this would unmount {}", Join(lost, ", "));
}

WishChanges DesiredState::PlanChanges(const std::vector<WantedMount>& mounts,
                                      const std::set<AbsolutePath>& leaving) const {
  WishChanges changes;
  const auto withdraw = [&](const Wish& wish) {
    if (wish.kind == Wish::Kind::kUndeclared) {
      changes.disowned.push_back(wish.mount);
    } else if (Find(SlotOf(wish.mount, true)) != nullptr) {
      // It was waiting for that earlier withdrawal, which is all there is to undo.
      changes.abandoned.push_back(wish.mount.request.target);
    } else {
      changes.withdrawn.push_back(wish.mount);
    }
  };
  for (const AbsolutePath& target : leaving) withdraw(*Holder(target));
  for (const WantedMount& mount : mounts) {
    if (const Wish* holder = Holder(mount.request.target)) {
      const bool is_declared = holder->kind == Wish::Kind::kWanted;
      if (is_declared && holder->mount == mount) continue;
      const bool continues = is_declared ? IsSameMount(holder->mount, mount)
                                         : holder->mount.request.volume == mount.request.volume;
      if (!continues) withdraw(*holder);
    }
    changes.wanted.push_back(mount);
    const Wish* withdrawn = Find(SlotOf(mount, true));
    if (withdrawn != nullptr && IsSameMount(withdrawn->mount, mount))
      changes.reprieved.push_back(mount);
  }
  return changes;
}

Result<DesiredState::Looks> DesiredState::Commit(const std::vector<WantedMount>& mounts,
                                                 const std::set<AbsolutePath>& leaving) {
  const WishChanges changes = PlanChanges(mounts, leaving);
  if (const auto saved = SaveWishes(root_, changes); !saved) {
    std::ignore = Reload();  // Some of it may have reached the disk, and the disk is the truth.
    return saved.error();
  }
  Looks looks;
  const std::lock_guard lock(mutex_);
  const auto remove = [&](const Slot& slot) {
    Erase(slot);
    looks[slot.key] = OnBackoff::kReset;
  };
  for (const AbsolutePath& target : changes.abandoned) remove({holders_.at(target), target});
  for (const auto* list : {&changes.withdrawn, &changes.disowned}) {
    for (const WantedMount& mount : *list) {
      remove(SlotOf(mount, false));
      Insert(mount, Wish::Kind::kWithdrawn);
    }
  }
  for (const WantedMount& mount : changes.reprieved) remove(SlotOf(mount, true));
  for (const WantedMount& mount : changes.wanted) {
    remove(SlotOf(mount, false));
    Insert(mount, Wish::Kind::kWanted);
  }
  // Even what is unchanged gets a fresh look before anyone is told that it is mounted.
  for (const WantedMount& mount : mounts) {
    const Slot slot = SlotOf(mount, false);
    wishes_.at(slot).asking = ++counter_;
    unsettled_[mount.owner].insert(slot);
    looks.emplace(slot.key, OnBackoff::kRespect);
  }
  return looks;
}

Result<void> DesiredState::Change(const std::function<Result<Looks>()>& change) {
  auto changing = LockForChange();
  const Looks looks = CSI_TRY(change());
  changing.unlock();
  for (const auto& [key, on_backoff] : looks) listener_(key, on_backoff);
  return {};
}

Result<void> DesiredState::Apply(const std::string& owner, const std::vector<WantedMount>& mounts,
                                 bool prune) {
  CSI_TRY(CheckOwnerName(owner));
  CSI_TRY(CheckMountSet(root_.layout(), mounts));
  return Change([&]() -> Result<Looks> {
    std::set<AbsolutePath> leaving;
    for (const auto& [slot, wish] : wishes_) {
      if (!slot.withdrawn && wish.mount.owner == owner) leaving.insert(slot.target);
    }
    for (const WantedMount& mount : mounts) {
      if (mount.owner != owner)
        return Usage("the mount at {} has another owner", mount.request.target);
      leaving.erase(mount.request.target);
    }
    CSI_TRY(CheckPlaces(mounts, leaving));
    if (const auto harmless = prune ? Result<void>() : CheckNothingIsLost(mounts, leaving);
        !harmless) {
      return harmless.error().WithHint("nothing was changed; if you mean that, add --prune");
    }
    return Commit(mounts, leaving);
  });
}

Result<void> DesiredState::Add(const WantedMount& mount) {
  const std::vector<WantedMount> mounts = {mount};
  CSI_TRY(CheckOwnerName(mount.owner));
  CSI_TRY(CheckMountSet(root_.layout(), mounts));
  return Change([&]() -> Result<Looks> {
    CSI_TRY(CheckPlaces(mounts, {}));
    if (const auto harmless = CheckNothingIsLost(mounts, {}); !harmless) {
      return harmless.error().WithHint("withdraw the target first");
    }
    return Commit(mounts, {});
  });
}

Result<void> DesiredState::Withdraw(const std::string& owner, const AbsolutePath& target) {
  CSI_TRY(CheckOwnerName(owner));
  return Change([&]() -> Result<Looks> {
    const Wish* holder = Holder(target);
    if (holder == nullptr) {
      CSI_TRY(CheckNotManual(root_, target));
      return Looks();
    }
    if (holder->mount.owner != owner) return BelongsTo(target, holder->mount.owner);
    return Commit({}, {target});
  });
}

}  // namespace csi_shim
