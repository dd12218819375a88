#include "os/mount_tracker.h"

namespace csi_shim {
namespace {

Error OutOfStep() { return Retry("the index of mounts is out of step with the kernel"); }

MountList OldestFirst(std::map<UniqueMountId, MountEntry> found) {
  MountList mounts;
  mounts.reserve(found.size());
  for (auto& [id, mount] : found) mounts.push_back(std::move(mount));
  return mounts;
}

}  // namespace

MountTracker::Filing MountTracker::FilingOf(const MountEntry& mount) {
  return {mount.id, mount.device, mount.root, mount.mount_point};
}

Result<void> MountTracker::Refile(UniqueMountId id) {
  if (const auto known = filings_.find(id); known != filings_.end()) {
    const Filing& old = known->second;
    // The table's number may be another mount's by now.
    if (by_id_[old.id] == id) by_id_.erase(old.id);
    by_mount_point_.erase({old.mount_point.str(), id});
    ByPath& roots = by_root_[old.device];
    roots.erase({old.root.str(), id});
    if (roots.empty()) by_root_.erase(old.device);
    filings_.erase(known);
  }
  const auto mount = CSI_TRY(StatMount(id));
  if (!mount) return {};
  const Filing& filing = filings_.emplace(id, FilingOf(*mount)).first->second;
  by_id_[filing.id] = id;
  by_mount_point_.emplace(filing.mount_point.str(), id);
  by_root_[filing.device].emplace(filing.root.str(), id);
  return {};
}

Result<void> MountTracker::CatchUp() {
  auto changed = events_.Take();
  if (!std::exchange(is_whole_, false) || !changed) {
    by_mount_point_.clear();
    by_root_.clear();
    by_id_.clear();
    filings_.clear();
    changed = CSI_TRY(ListMountIds());
  }
  for (const UniqueMountId id : *changed) CSI_TRY(Refile(id));
  is_whole_ = true;
  return {};
}

Result<void> MountTracker::Read(UniqueMountId id, Found& found) {
  auto mount = CSI_TRY(StatMount(id));
  if (!mount) return {};
  if (FilingOf(*mount) != filings_.at(id)) {
    is_whole_ = false;  // A directory was renamed, and other mounts may have gone with it.
    return OutOfStep();
  }
  found.insert_or_assign(id, *std::move(mount));
  return {};
}

Result<void> MountTracker::ReadAtOrUnder(const ByPath& index, const AbsolutePath& path,
                                         Found& found) {
  const std::string& name = path.str();
  const std::string inside = path.IsRoot() ? name : name + "/";
  for (auto at = index.lower_bound({name, 0}); at != index.end() && at->first == name; ++at) {
    CSI_TRY(Read(at->second, found));
  }
  for (auto under = index.lower_bound({inside, 0});
       under != index.end() && under->first.starts_with(inside); ++under) {
    CSI_TRY(Read(under->second, found));
  }
  return {};
}

Result<MountEntry> MountTracker::ReadWithId(int id, Found& found) {
  const auto known = by_id_.find(id);
  if (known == by_id_.end()) return OutOfStep();
  if (!found.contains(known->second)) CSI_TRY(Read(known->second, found));
  const auto mount = found.find(known->second);
  if (mount == found.end()) return OutOfStep();
  return mount->second;
}

Result<MountEntry> MountTracker::WithId(int id) {
  const MutexLock lock(mutex_);
  CSI_TRY(CatchUp());
  Found found;
  return ReadWithId(id, found);
}

Result<MountList> MountTracker::AtOrUnder(const AbsolutePath& path) {
  const MutexLock lock(mutex_);
  CSI_TRY(CatchUp());
  Found found;
  CSI_TRY(ReadAtOrUnder(by_mount_point_, path, found));
  if (found.empty()) return OutOfStep();
  return OldestFirst(std::move(found));
}

Result<MountList> MountTracker::Around(const MountEntry& mount) {
  const MutexLock lock(mutex_);
  CSI_TRY(CatchUp());
  Found found;
  if (FilingOf(CSI_TRY(ReadWithId(mount.id, found))) != FilingOf(mount)) return OutOfStep();
  CSI_TRY(ReadAtOrUnder(by_root_.at(mount.device), mount.root, found));
  for (const MountEntry& top : OldestFirst(found)) {
    // The parent of the namespace's root is not in the table.
    for (MountEntry layer = top; layer.mount_point == top.mount_point &&
                                 layer.parent_id != layer.id && by_id_.contains(layer.parent_id);) {
      layer = CSI_TRY(ReadWithId(layer.parent_id, found));
    }
  }
  return OldestFirst(std::move(found));
}

}  // namespace csi_shim
