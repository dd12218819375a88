#include "mounter/holders.h"

#include <sys/sysmacros.h>

#include <algorithm>

#include "base/text.h"
#include "mounts/holders.h"
#include "store/kubelet_tree.h"
#include "store/target_claims.h"

namespace csi_shim {
namespace {

Holders DeviceInUse(const SoleDevice& sole, const HolderNames& holders) {
  const dev_t number = sole.device.number;
  return {
      Retry("block device {}:{} is still in use: {}", major(number), minor(number),
            ListHolders(holders))
          .WithHint("repeat this once the holder has let go; until then the volume stays in use")};
}

Result<HolderNames> MountsOf(const MounterParts& parts, const SoleDevice& sole) {
  return FindMounts(
      parts.mounts, [&](const MountEntry& mount) { return ShowsDevice(mount, sole); },
      [&](const MountEntry& mount) { return IsAccountedFor(parts, mount); });
}

Result<Holders> FindDeviceHolders(const MounterParts& parts, const SoleDevice& sole) {
  if (parts.host.HasVanished(sole.device)) return Holders();
  const DeviceUse use = parts.host.UseOf(sole.device);
  // Only a mount claims a device. A raw one is held by any opener, and by a bind of its file.
  if (use == DeviceUse::kFree && !sole.raw_file) return Holders();
  const auto table = CSI_TRY(parts.mounts.All());
  // Another handle for the same device keeps it in use under that name.
  const dev_t filesystem = sole.raw_file ? sole.device.number : sole.filesystem;
  if (std::ranges::any_of(*table, [&](const MountEntry& mount) {
        return mount.device == filesystem && IsAccountedFor(parts, mount);
      })) {
    return Holders();
  }
  HolderNames holders = CSI_TRY(MountsOf(parts, sole));
  std::ranges::move(
      Openers(parts.host, [&](const OpenFile& file) { return HoldsDevice(file, sole); }),
      std::back_inserter(holders));
  if (!holders.empty() || use == DeviceUse::kBusy) return DeviceInUse(sole, holders);
  if (use == DeviceUse::kFree) return Holders();
  return Holders{
      Retry("we cannot open block device {}:{} to learn whether it is still in use",
            major(sole.device.number), minor(sole.device.number))
          .WithHint("repeat this where /sys and /dev show it, or force it", {.option = "force"}),
      /*is_certain=*/false};
}

// The later mounts of `staged` in our own table, or in that of the process `seen_by`.
Holders BindsIn(const MounterParts& parts, const MountList& table, const MountEntry& staged,
                std::optional<pid_t> seen_by) {
  const MountList binds = OtherMountsOf(
      table, staged, true, [&](const MountEntry& entry) { return IsAccountedFor(parts, entry); });
  if (binds.empty()) return {};
  const AbsolutePath& first = binds.front().mount_point;
  return {Refused("its filesystem is also mounted at {}{}{}", first,
                  binds.size() > 1 ? fmt::format(" and {} more", binds.size() - 1) : "",
                  seen_by ? fmt::format(", in the mount namespace of process {}", *seen_by) : "")
              .WithHint(fmt::format("when nothing uses that, run{}: umount {}",
                                    seen_by ? " there" : "", ShellQuoted(first.str())))};
}

Result<Holders> FindBindsOutside(const MounterParts& parts, const MountList& staged) {
  for (const NamespaceId id : parts.host.OuterNamespaces()) {
    const auto found = CSI_TRY(parts.mounts.OtherNamespaces(id));
    if (found.empty()) continue;
    const MountNamespace& outer = found.front();
    for (const MountEntry& mount : staged) {
      // The root may have another path there, but the volume's directory has the same name.
      const auto theirs = std::ranges::find_if(outer.mounts, [&](const MountEntry& other) {
        return other.device == mount.device && other.root == mount.root &&
               other.mount_point.Parent().Name() == mount.mount_point.Parent().Name();
      });
      if (theirs == outer.mounts.end()) continue;
      Holders binds = BindsIn(parts, outer.mounts, *theirs, outer.pid);
      if (binds.reason) return binds;
    }
  }
  return Holders();
}

}  // namespace

bool IsAccountedFor(const MounterParts& parts, const MountEntry& mount) {
  if (mount.mount_point.IsAtOrUnder(parts.root.layout().Plugins())) return true;
  if (IsRecordedPodMount(parts.root, mount.mount_point)) return true;
  const auto claim = ReadLiveClaim(parts.root, mount.mount_point);
  return claim && *claim;
}

Result<Holders> FindBinds(const MounterParts& parts, const VolumeState& state) {
  const MountList staged = CSI_TRY(parts.mounts.AtOrUnder(state.staging_path));
  for (const MountEntry& mount : staged) {
    Holders binds = BindsIn(parts, *CSI_TRY(parts.mounts.Around(mount)), mount, std::nullopt);
    if (binds.reason) return binds;
  }
  // A debug pod sees the stage, and not what the host has made of it.
  const auto& identity = state.staging_identity;
  if (!staged.empty() && (!identity || identity->seen_from != parts.mounts.OwnNamespace())) {
    Holders binds = CSI_TRY(FindBindsOutside(parts, staged));
    if (binds.reason) return binds;
  }
  // An opener does not count yet, since the driver's own helper is one until the unstage.
  for (const SoleDevice& sole : state.SoleDevices(parts.root.boot_id())) {
    if (!sole.raw_file || parts.host.HasVanished(sole.device)) continue;
    const HolderNames binds = CSI_TRY(MountsOf(parts, sole));
    if (!binds.empty()) return DeviceInUse(sole, binds);
  }
  return Holders();
}

Result<Holders> FindHolders(const MounterParts& parts, const VolumeState& state) {
  for (const SoleDevice& sole : state.SoleDevices(parts.root.boot_id())) {
    Holders holders = CSI_TRY(FindDeviceHolders(parts, sole));
    if (holders.reason) return holders;
  }
  return Holders();
}

}  // namespace csi_shim
