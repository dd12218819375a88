// How DesiredState checks and takes a change.
#include <tuple>

#include "base/log.h"
#include "base/text.h"
#include "mounter/sealing.h"
#include "reconcile/desired_rules.h"
#include "reconcile/desired_state.h"
#include "store/target_links.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

Error BelongsTo(const AbsolutePath& target, std::string_view owner) {
  return Refused("{} belongs to owner {}", target, Quoted(owner));
}

// The record of a live target, if the path has one.
Result<std::optional<Target>> ReadLiveTarget(const StateRoot& root, const AbsolutePath& path) {
  const auto key = CSI_TRY(VolumeUsingPath(root, path));
  if (!key) return std::nullopt;
  const VolumeState state = CSI_TRY(ReadVolume(root, *key));
  const Target* target = state.FindUser(path);
  return target == nullptr ? std::nullopt : std::optional(*target);
}

Result<void> CheckNotManual(const StateRoot& root, const AbsolutePath& path) {
  const auto target = CSI_TRY(ReadLiveTarget(root, path));
  if (!target || !target->body || !IsManual(target->body->owner)) return {};
  if (target->body->owner != kManualOwner) return BelongsTo(path, target->body->owner);
  return BelongsTo(path, kManualOwner)
      .WithHint("unmount it first", {.operation = "umount", .subject = path.str()});
}

// Writes anew the lost or damaged files of mounts that are asked for again. It comes after the
// change and cannot fail it, so that a full disk holds up no withdrawal.
void MendFiles(StateRoot& root, const std::vector<DesiredMount>& mounts,
               const DesiredFileChanges& saved) {
  if (mounts.size() == saved.desired.size()) return;
  DesiredFileChanges mended;
  for (const DesiredMount& mount : mounts) {
    if (!IsSavedAsDesired(root, mount)) mended.desired.push_back(mount);
  }
  if (const auto written = SaveDesired(root, mended); !written) {
    Log(LogLevel::kWarning, "mending the file of the mount at {}: {}",
        mended.desired.front().request.target, written.error().message);
  }
}

// A target that has a record is its job's to unseal.
void UnsealIfNoLongerWanted(StateRoot& root, const MountRequest& earlier, const MountRequest& now) {
  const auto is_sealed = [&](const MountRequest& request) {
    return WantsSeal(root.layout(), request) && request.target_options.verify;
  };
  if (!is_sealed(earlier) || is_sealed(now)) return;
  const auto user = VolumeUsingPath(root, now.target);
  if (user && !*user && root.disk().CheckReachable(now.target))
    std::ignore = root.disk().Unseal(now.target);
}

}  // namespace

Result<void> DesiredState::CheckPlaces(const std::vector<DesiredMount>& mounts,
                                       const std::set<AbsolutePath>& leaving) const {
  const auto stays = [&](const AbsolutePath& path) {
    return by_target_.contains(path) && !leaving.contains(path);
  };
  for (const DesiredMount& mount : mounts) {
    const AbsolutePath& target = mount.request.target;
    if (const DesiredEntry* present = EntryAt(target)) {
      if (present->mount.owner != mount.owner) return BelongsTo(target, present->mount.owner);
      continue;
    }
    CSI_TRY(CheckNotManual(root_, target));
    for (AbsolutePath outer = target.Parent(); !outer.IsRoot(); outer = outer.Parent()) {
      if (stays(outer)) return Refused("{} lies inside the target {}", target, outer);
    }
    // No name sorts before "\1".
    for (auto inner = by_target_.lower_bound(target / "\1");
         inner != by_target_.end() && inner->first.IsAtOrUnder(target); ++inner) {
      if (stays(inner->first)) return Refused("{} would hide the target {}", target, inner->first);
    }
  }
  return {};
}

Result<void> DesiredState::CheckNothingIsLost(const std::vector<DesiredMount>& mounts,
                                              const std::set<AbsolutePath>& leaving) const {
  std::vector<std::string> lost;
  lost.reserve(leaving.size());
  for (const AbsolutePath& target : leaving) lost.push_back(target.str());
  for (const DesiredMount& mount : mounts) {
    const AbsolutePath& path = mount.request.target;
    const DesiredEntry* present = EntryAt(path);
    if (present == nullptr) continue;
    if (present->mount.request.volume != mount.request.volume) {
      lost.push_back(fmt::format("{} (for another volume)", path));
    } else if (present->kind == DesiredEntry::Kind::kDesired &&
               !IsSameMount(present->mount, mount)) {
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

DesiredFileChanges DesiredState::PlanChanges(const std::vector<DesiredMount>& mounts,
                                             const std::set<AbsolutePath>& leaving) const {
  DesiredFileChanges changes;
  const auto withdraw = [&](const DesiredEntry& entry) {
    if (entry.kind != DesiredEntry::Kind::kUndeclared &&
        Find(SlotOf(entry.mount, true)) != nullptr) {
      // It was waiting for that earlier withdrawal, which is all there is to undo.
      changes.abandoned.push_back(entry.mount.request.target);
    } else {
      changes.withdrawn.push_back(entry.mount);
    }
  };
  for (const AbsolutePath& target : leaving) withdraw(*EntryAt(target));
  for (const DesiredMount& mount : mounts) {
    if (const DesiredEntry* present = EntryAt(mount.request.target)) {
      const bool is_declared = present->kind == DesiredEntry::Kind::kDesired;
      if (is_declared && present->mount == mount) continue;
      const bool continues = is_declared ? IsSameMount(present->mount, mount)
                                         : present->mount.request.volume == mount.request.volume;
      const std::size_t earlier = changes.withdrawn.size();
      if (!continues) withdraw(*present);
      if (changes.withdrawn.size() > earlier) changes.displaced.push_back(present->mount);
    }
    changes.desired.push_back(mount);
    const AbsolutePath& target = mount.request.target;
    for (auto at = withdrawn_by_target_.lower_bound({target, VolumeKey::FromDirectories("", "")});
         at != withdrawn_by_target_.end() && at->first == target; ++at) {
      const DesiredMount& withdrawn = Find({at->second, target, true})->mount;
      (IsSameMount(withdrawn, mount) ? changes.reprieved : changes.displaced).push_back(withdrawn);
    }
  }
  return changes;
}

Result<void> DesiredState::Commit(const DesiredChange& change, Marks& marks) {
  std::set<AbsolutePath> leaving = change.leaving;
  std::erase_if(leaving, [&](const AbsolutePath& target) { return EntryAt(target) == nullptr; });
  const DesiredFileChanges changes = PlanChanges(change.mounts, leaving);
  if (auto saved = SaveDesired(root_, changes); !saved) {
    // Some of it may have reached the disk, and the disk is the truth.
    std::ignore = Reload(marks);
    return saved;
  }
  MendFiles(root_, change.mounts, changes);
  for (const DesiredMount& mount : changes.desired) {
    if (const DesiredEntry* earlier = EntryAt(mount.request.target)) {
      UnsealIfNoLongerWanted(root_, earlier->mount.request, mount.request);
    }
  }
  SealDesired(root_, changes.desired);
  const MutexLock lock(mutex_);
  const auto remove = [&](const Slot& slot) CSI_REQUIRES(mutex_) {
    Erase(slot);
    marks[slot.key] = OnBackoff::kReset;
  };
  for (const AbsolutePath& target : changes.abandoned) remove({by_target_.at(target), target});
  for (const DesiredMount& mount : changes.withdrawn) {
    remove(SlotOf(mount, false));
    Insert(mount, DesiredEntry::Kind::kWithdrawn);
  }
  for (const DesiredMount& mount : changes.reprieved) remove(SlotOf(mount, true));
  for (const DesiredMount& mount : changes.desired) {
    remove(SlotOf(mount, false));
    Insert(mount, DesiredEntry::Kind::kDesired);
  }
  // Even what is unchanged is checked again before anyone is told that it is mounted.
  for (const DesiredMount& mount : change.mounts) {
    const Slot slot = SlotOf(mount, false);
    entries_.at(slot).asking = ++counter_;
    unconverged_[mount.owner].insert(slot);
    marks.emplace(slot.key, OnBackoff::kRespect);
  }
  return {};
}

std::vector<DesiredState::Request*> DesiredState::TakeRequests(Request& own) {
  std::vector<Request*> taken = {&own};
  const MutexLock lock(mutex_);
  std::erase(requests_, &own);
  // Neither's check may depend on what the other changes.
  const auto are_apart = [](const Request* a, const Request* b) {
    const auto& one = a->change.target;
    const auto& other = b->change.target;
    return one && other && !one->IsAtOrUnder(*other) && !other->IsAtOrUnder(*one);
  };
  std::vector<Request*> left;
  for (Request* request : requests_) {
    (std::ranges::all_of(taken, std::bind_front(are_apart, request)) ? taken : left)
        .push_back(request);
  }
  requests_ = std::move(left);
  return taken;
}

void DesiredState::CommitTogether(const std::vector<Request*>& requests, Marks& marks) {
  DesiredChange all;
  std::vector<Request*> accepted;
  for (Request* request : requests) {
    request->outcome = request->check(request->change);
    if (!*request->outcome) continue;
    accepted.push_back(request);
    std::ranges::copy(request->change.mounts, std::back_inserter(all.mounts));
    all.leaving.insert(request->change.leaving.begin(), request->change.leaving.end());
  }
  const Result<void> committed = Commit(all, marks);
  if (committed) return;
  // One that has no room must not take a withdrawal down with it.
  for (Request* request : accepted)
    request->outcome = accepted.size() == 1 ? committed : Commit(request->change, marks);
}

Result<DesiredChange> DesiredState::Change(
    DesiredChange change, const std::function<Result<void>(DesiredChange&)>& check) {
  CSI_TRY(CheckOwnerName(change.owner));
  CSI_TRY(CheckMountSet(root_.layout(), change.mounts));
  Request request = {change, check};
  {
    const MutexLock lock(mutex_);
    requests_.push_back(&request);
  }
  auto changing = LockForChange();
  Marks marks;
  if (!request.outcome) CommitTogether(TakeRequests(request), marks);
  changing.unlock();
  for (const auto& [key, on_backoff] : marks) listener_(key, on_backoff);
  CSI_TRY(request.outcome.value());
  return change;
}

Result<void> DesiredState::CheckWholeSet(DesiredChange& change, bool prune) const {
  for (const auto& [slot, entry] : entries_) {
    if (!slot.withdrawn && entry.mount.owner == change.owner) change.leaving.insert(slot.target);
  }
  for (const DesiredMount& mount : change.mounts) {
    const AbsolutePath& target = mount.request.target;
    if (mount.owner != change.owner) return Usage("the mount at {} has another owner", target);
    change.leaving.erase(target);
  }
  CSI_TRY(CheckPlaces(change.mounts, change.leaving));
  const auto harmless = prune ? Result<void>() : CheckNothingIsLost(change.mounts, change.leaving);
  if (harmless) return {};
  return harmless.error().WithHint("nothing was changed; if you mean that, prune",
                                   {.option = "prune"});
}

Result<DesiredChange> DesiredState::Apply(const std::string& owner,
                                          const std::vector<DesiredMount>& mounts, bool prune) {
  return Change({.owner = owner, .mounts = mounts},
                [&](DesiredChange& change) { return CheckWholeSet(change, prune); });
}

Result<std::vector<PlannedChange>> DesiredState::Preview(const std::string& owner,
                                                         const std::vector<DesiredMount>& mounts,
                                                         bool prune) {
  CSI_TRY(CheckOwnerName(owner));
  CSI_TRY(CheckMountSet(root_.layout(), mounts));
  DesiredChange change = {.owner = owner, .mounts = mounts};
  const auto changing = LockForChange();
  CSI_TRY(CheckWholeSet(change, prune));
  const DesiredFileChanges files = PlanChanges(mounts, change.leaving);
  std::set<AbsolutePath> vacated(files.abandoned.begin(), files.abandoned.end());
  for (const DesiredMount& mount : files.withdrawn) vacated.insert(mount.request.target);
  std::vector<PlannedChange> plan;
  plan.reserve(vacated.size() + files.desired.size());
  for (const AbsolutePath& target : vacated)
    plan.push_back({"unmount", EntryAt(target)->mount.request.volume, target.str()});
  for (const DesiredMount& mount : files.desired) {
    const AbsolutePath& target = mount.request.target;
    const bool stays = EntryAt(target) != nullptr && !vacated.contains(target);
    plan.push_back({stays ? "update" : "mount", mount.request.volume, target.str()});
  }
  return plan;
}

Result<DesiredChange> DesiredState::Add(const DesiredMount& mount) {
  return Change({mount.owner, mount.request.target, {mount}}, [&](DesiredChange& change) {
    if (auto placed = CheckPlaces(change.mounts, {}); !placed) return placed;
    const auto harmless = CheckNothingIsLost(change.mounts, {});
    return harmless ? harmless : harmless.error().WithHint("withdraw the target first");
  });
}

Result<DesiredChange> DesiredState::Withdraw(const std::string& owner, const AbsolutePath& target) {
  return Change({owner, target, {}, {target}}, [&](DesiredChange&) -> Result<void> {
    const DesiredEntry* present = EntryAt(target);
    if (present == nullptr) return CheckNotManual(root_, target);
    if (present->mount.owner != owner) return BelongsTo(target, present->mount.owner);
    return {};
  });
}

}  // namespace csi_shim
