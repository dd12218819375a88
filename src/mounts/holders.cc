#include "mounts/holders.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace csi_shim {

std::string ListHolders(const HolderNames& holders) {
  if (holders.empty()) {
    return "we see no holder, so it is a process or a mount outside our PID namespace, a mount "
           "namespace with no process, an overlay, a loop device, a bound socket or an NFS export";
  }
  constexpr std::size_t kMostNamed = 5;
  HolderNames named = holders;
  if (named.size() > kMostNamed) {
    named.resize(kMostNamed);
    named.push_back(fmt::format("and {} more", holders.size() - kMostNamed));
  }
  return Join(named, "; ");
}

HoldFilter HoldsMount(const MountIndex& ours, const ForeignIndex& foreign,
                      const AbsolutePath& path) {
  std::set<int> ids;
  for (const MountEntry& mount : ours.AtOrUnder(path)) ids.insert(mount.id);
  // An unmount propagates, and fails if any copy that it reaches is busy.
  for (const ForeignMount* copy : foreign.On(ours, path)) {
    if (copy->Follows(ours.Around(path))) ids.insert(copy->mount->id);
  }
  return [ids, path](const OpenFile& file) {
    return file.path ? file.path->IsAtOrUnder(path) : ids.contains(file.mount_id);
  };
}

bool HoldsDevice(const OpenFile& file, const SoleDevice& sole) {
  return file.block_device == sole.device.number ||
         (!sole.raw_file && file.pid != 0 && file.filesystem == sole.filesystem);
}

bool ShowsDevice(const MountEntry& mount, const SoleDevice& sole) {
  return mount.device == sole.filesystem && mount.root == sole.raw_file.value_or(mount.root);
}

std::vector<OpenFile> OnePerHolder(const std::vector<OpenFile>& files, const HoldFilter& holds) {
  std::vector<OpenFile> found;
  std::set<std::string_view> named;
  for (const OpenFile& file : files) {
    if (holds(file) && named.insert(file.holder).second) found.push_back(file);
  }
  return found;
}

HolderNames Openers(const Host& host, const HoldFilter& holds) {
  HolderNames names;
  for (const OpenFile& file : OnePerHolder(host.OpenFiles(), holds)) {
    names.push_back(fmt::format("{} {}", file.holder, file.how));
  }
  return names;
}

Result<HolderNames> HoldersOfMount(const Kernel& kernel, const AbsolutePath& path) {
  const MountIndex ours(CSI_TRY(kernel.mounts.All()));
  const ForeignIndex foreign(CSI_TRY(kernel.mounts.OtherNamespaces({})));
  HolderNames names = Openers(kernel.host, HoldsMount(ours, foreign, path));
  const MountList mounts = ours.AtOrUnder(path);
  for (const MountEntry& mount : mounts) {
    if (mount.mount_point != path && mounts.front().mount_point == path) {
      names.push_back(fmt::format("{} is mounted inside it", mount.mount_point));
    }
  }
  return names;
}

Result<HolderNames> FindMounts(const MountTable& mounts, const MountFilter& is_sought,
                               const MountFilter& is_known) {
  const auto table = CSI_TRY(mounts.All());
  const MountsById by_id = IndexById(*table);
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
  const MountIndex ours(CSI_TRY(mounts.All()));
  const ForeignIndex foreign(CSI_TRY(mounts.OtherNamespaces({})));
  const auto elsewhere = foreign.On(ours, path);
  if (elsewhere.empty()) return {};
  return Refused("{} is in use: {}", path, elsewhere.front()->Describe())
      .WithHint("stop that process, or run this in its namespace");
}

}  // namespace csi_shim
