#include "mounter/holders.h"

#include <sys/sysmacros.h>

#include <algorithm>

#include "base/text.h"
#include "store/kubelet_tree.h"
#include "store/target_claims.h"
#include "volume/mount_relations.h"

namespace csi_shim {
namespace {

std::string DescribeHolder(const MountNamespace& where, const MountEntry& mount) {
  return fmt::format("process {} ({}) has it mounted at {} in another mount namespace", where.pid,
                     where.command, mount.mount_point);
}

Result<Holders> FindForeignBind(const MounterParts& parts, const VolumeState& state) {
  const MountList staged = CSI_TRY(parts.mounts.AtOrUnder(state.staging_path));
  for (const MountEntry& mount : staged) {
    const auto table = CSI_TRY(parts.mounts.Around(mount));
    const MountList binds = OtherMountsOf(
        *table, mount, true, [&](const MountEntry& entry) { return IsAccountedFor(parts, entry); });
    if (binds.empty()) continue;
    const AbsolutePath& first = binds.front().mount_point;
    return Holders{
        Refused("its filesystem is also mounted at {}{}", first,
                binds.size() > 1 ? fmt::format(" and {} more", binds.size() - 1) : "")
            .WithHint("when nothing uses that, run: umount " + ShellQuoted(first.str()))};
  }
  return Holders();
}

Result<Holders> FindDeviceHolder(const MounterParts& parts, const StagingMount& staged) {
  if (!staged.sole_device || staged.boot_id != parts.root.boot_id()) return Holders();
  const DeviceUse use = parts.host.UseOf(*staged.sole_device);
  if (use == DeviceUse::kFree) return Holders();

  std::string holder;
  const auto table = CSI_TRY(parts.mounts.All());
  for (const MountEntry& mount : *table) {
    if (mount.device != staged.device) continue;
    // Another handle for the same device keeps it in use under that name.
    if (IsAccountedFor(parts, mount)) return Holders();
    holder = fmt::format("it is mounted at {}", mount.mount_point);
  }
  const auto others = CSI_TRY(parts.mounts.OtherNamespaces());
  for (const MountNamespace& other : others) {
    const auto mount = std::ranges::find(other.mounts, staged.device, &MountEntry::device);
    if (holder.empty() && mount != other.mounts.end()) holder = DescribeHolder(other, *mount);
  }
  const dev_t number = staged.sole_device->number;
  if (holder.empty() && use == DeviceUse::kUnknown) {
    return Holders{
        Retry("we cannot open block device {}:{} to learn whether it is still in use",
              major(number), minor(number))
            .WithHint("repeat this where /sys and /dev show it, or force it", {.option = "force"}),
        /*is_certain=*/false};
  }
  if (holder.empty()) holder = "a process that we cannot see has it, or a file on it, open";
  return Holders{
      Retry("block device {}:{} is still in use: {}", major(number), minor(number), holder)
          .WithHint("repeat this once the holder has let go; until then the volume stays in use")};
}

}  // namespace

bool IsAccountedFor(const MounterParts& parts, const MountEntry& mount) {
  if (mount.mount_point.IsAtOrUnder(parts.root.layout().Plugins())) return true;
  if (IsRecordedPodMount(parts.root, mount.mount_point)) return true;
  const auto claim = ReadLiveClaim(parts.root, mount.mount_point);
  return claim && *claim;
}

Result<Holders> FindHolders(const MounterParts& parts, const VolumeState& state, bool is_staged) {
  if (is_staged) return FindForeignBind(parts, state);
  const StagingMount* confirmed = state.ConfirmedMount();
  return confirmed == nullptr ? Holders() : FindDeviceHolder(parts, *confirmed);
}

Result<void> CheckUnmountedEverywhere(const MounterParts& parts, const AbsolutePath& path) {
  const MountList here = CSI_TRY(parts.mounts.AtOrUnder(path));
  if (!here.empty()) {
    const AbsolutePath& last = here.back().mount_point;
    return Refused("{} is still mounted", last)
        .WithHint(fmt::format("when nothing uses it, run: umount {}", ShellQuoted(last.str())));
  }
  if (CSI_TRY(parts.root.disk().KindOf(path)) == FileKind::kMissing) return {};
  const auto table = CSI_TRY(parts.mounts.All());
  const auto others = CSI_TRY(parts.mounts.OtherNamespaces());
  for (const MountNamespace& other : others) {
    const MountList mounts = MountsOnDirectory(*table, path, other.mounts);
    if (mounts.empty()) continue;
    return Refused("{} is in use: {}", path, DescribeHolder(other, mounts.front()))
        .WithHint("stop that process, or run this in its namespace");
  }
  return {};
}

}  // namespace csi_shim
