#include "kernel_view/holders.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"

namespace csi_shim {

std::string ListHolders(const HolderNames& holders) {
  if (holders.empty()) {
    return "we see no mount and no open file, so it was left frozen (mount it, and run fsfreeze "
           "--unfreeze there), or is held by a process outside our PID namespace, an overlay, a "
           "loop device, a bound socket or an NFS export";
  }
  constexpr std::size_t kMostNamed = 5;
  HolderNames named = holders;
  if (named.size() > kMostNamed) {
    named.resize(kMostNamed);
    named.push_back(fmt::format("and {} more", holders.size() - kMostNamed));
  }
  return Join(named, "; ");
}

Result<void> CheckNoGap(const std::string& gap) {
  if (gap.empty()) return {};
  return Retry("we cannot see all that could hold it: {}", gap);
}

Holder HolderOf(const OpenFile& file) {
  return {.description = fmt::format("{} {}", file.holder, file.how), .file = &file};
}

HolderNames NamesOf(const std::vector<Holder>& holders) {
  HolderNames names;
  std::set<std::string_view> seen;
  for (const Holder& holder : holders) {
    if (seen.insert(holder.file != nullptr ? holder.file->holder : holder.description).second) {
      names.push_back(holder.description);
    }
  }
  return names;
}

std::vector<Holder> WhatKeepsBusy(const NodeScan& scan, const AbsolutePath& path) {
  std::map<std::string_view, const OpenFile*> files;
  const auto add_files_on = [&](int mount_id) {
    for (auto [entry, end] = scan.files().by_mount.equal_range(mount_id); entry != end; ++entry) {
      // The same one each time, whatever the order of the index.
      const OpenFile*& first = files[entry->second->holder];
      if (first == nullptr || entry->second < first) first = entry->second;
    }
  };
  const MountList mounts = scan.ours().AtOrUnder(path);
  for (const MountEntry& mount : mounts) add_files_on(mount.id);
  // An unmount propagates, and fails if any copy that it reaches is busy.
  for (const ForeignMount* copy : scan.foreign().On(scan.ours(), path)) {
    if (copy->Follows(scan.ours().Around(path))) add_files_on(copy->mount->id);
  }
  for (const OpenFile* file : scan.files().of_kernel) {
    if (file->path.value().IsAtOrUnder(path)) files.emplace(file->holder, file);
  }
  std::vector<Holder> holders;
  holders.reserve(files.size());
  for (const auto& entry : files) holders.push_back(HolderOf(*entry.second));
  for (const MountEntry& mount : mounts) {
    if (mount.mount_point == path || mounts.front().mount_point != path) continue;
    holders.push_back({fmt::format("{} is mounted inside it", mount.mount_point),
                       scan.ours().by_id().at(mount.id)});
  }
  return holders;
}

Result<HolderNames> FindMounts(const MountTable& mounts, const MountFilter& is_sought,
                               const MountFilter& is_known) {
  const auto table = CSI_TRY(mounts.All());
  const MountsById& by_id = table->by_id();
  std::vector<const MountEntry*> strangers;
  std::set<Place> covered;
  for (const MountEntry& mount : *table) {
    if (!is_sought(mount)) continue;
    if (is_known(mount)) {
      covered.insert(PlaceOf(mount, by_id));
    } else {
      strangers.push_back(&mount);
    }
  }
  HolderNames names;
  for (const MountEntry* mount : strangers) {
    if (!covered.insert(PlaceOf(*mount, by_id)).second) continue;
    names.push_back(fmt::format("it is mounted at {}", mount->mount_point));
  }
  const ForeignIndex foreign(CSI_TRY(mounts.OtherNamespaces({})));
  for (const ForeignMount& other : foreign.all()) {
    if (is_sought(*other.mount) && !covered.contains(other.place))
      names.push_back(other.Describe());
  }
  if (names.empty()) CSI_TRY(CheckNoGap(foreign.gap()));
  return names;
}

Result<void> CheckUnmountedEverywhere(const MountTable& mounts, const Disk& disk,
                                      const AbsolutePath& path) {
  const MountList here = CSI_TRY(mounts.AtOrUnder(path));
  if (!here.empty()) {
    const AbsolutePath& last = here.back().mount_point;
    return Refused("{} is still mounted", last)
        .WithHint(fmt::format("when nothing uses it, run: umount {}", ShellQuoted(last.str())));
  }
  if (CSI_TRY(disk.KindOf(path)) == FileKind::kMissing) return {};
  const auto ours = CSI_TRY(mounts.All());
  const ForeignIndex foreign(CSI_TRY(mounts.OtherNamespaces({})));
  const auto elsewhere = foreign.On(*ours, path);
  if (elsewhere.empty()) return CheckNoGap(foreign.gap());
  return Refused("{} is in use: {}", path, elsewhere.front()->Describe())
      .WithHint("stop that process, or run this in its namespace");
}

}  // namespace csi_shim
