#include "kernel_view/identity.h"

#include <algorithm>

#include "base/encoding.h"
#include "model/layout.h"
#include "model/mount_index.h"

namespace csi_shim {

Result<Occupant> OccupantOf(const Kernel& kernel, const AbsolutePath& path) {
  Occupant occupant;
  occupant.mount = CSI_TRY(kernel.mounts.Find(path));
  // The root of a filesystem is a directory, and so is a staging path.
  if ((occupant.mount && occupant.mount->root.IsRoot()) || IsStagingPath(path)) return occupant;
  const auto raw = kernel.host.DeviceAt(path);
  // A filesystem that has died answers with an error, and no device file lies in such a one.
  const bool may_be_raw = !occupant.mount || occupant.mount->fs_type.ends_with("tmpfs");
  if (raw || may_be_raw) occupant.raw = CSI_TRY(raw);
  return occupant;
}

Result<MountIdentity> Identify(const Kernel& kernel, const Occupant& occupant,
                               std::string boot_id) {
  MountIdentity identity = {.boot_id = std::move(boot_id),
                            .seen_from = kernel.mounts.OwnNamespace(),
                            .is_raw = occupant.raw.has_value(),
                            .read_only = occupant.IsReadOnly()};
  const MountEntry mount = occupant.mount.value_or(MountEntry());
  constexpr std::size_t kDigestLength = 16;
  identity.filesystem = mount.device;
  if (!IsNfs(mount)) identity.root = mount.root;  // Whose source has it.
  identity.origin = Sha256Hex(mount.fs_type + " " + mount.source).substr(0, kDigestLength);
  const auto disks = CSI_TRY(OwnDisksOf(kernel, occupant));
  if (!disks.empty()) identity.device = disks.front();
  return identity;
}

Result<std::vector<BlockDevice>> OwnDisksOf(const Kernel& kernel, const Occupant& occupant) {
  if (occupant.raw) return std::vector{occupant.raw->device};
  if (!IsWhole(occupant.mount.value())) return std::vector<BlockDevice>();
  return kernel.host.DisksOf(*occupant.mount);
}

Result<Footprint> FootprintOf(const Kernel& kernel, const AbsolutePath& path,
                              const Occupant& occupant, std::string boot_id,
                              const MountFilter& is_known) {
  Footprint footprint = {.boot_id = std::move(boot_id), .is_raw = occupant.raw.has_value()};
  // A bind of a device file shows the same file as that does.
  std::tie(footprint.filesystem, footprint.part) =
      occupant.mount ? Place(occupant.mount->device, occupant.mount->root)
                     : CSI_TRY(kernel.mounts.All())->PlaceAt(path);
  const auto disks = CSI_TRY(OwnDisksOf(kernel, occupant));
  if (!disks.empty()) footprint.device = disks.front();
  if (!occupant.mount) return footprint;
  if (!occupant.raw) footprint.instance = CSI_TRY(kernel.host.InstanceOf(*occupant.mount, path));
  footprint.has_source = is_known && !OlderMountsOf(*CSI_TRY(kernel.mounts.Around(*occupant.mount)),
                                                    *occupant.mount, is_known)
                                          .empty();
  return footprint;
}

bool IsSameVolume(const MountIdentity& confirmed, const MountIdentity& now) {
  if (confirmed.root != now.root || confirmed.is_raw != now.is_raw) return false;
  // Such a filesystem's number says nothing: the next one to be mounted gets it.
  if (!confirmed.device && !now.device) return confirmed.origin == now.origin;
  if (confirmed.boot_id != now.boot_id) return false;
  // btrfs names its device by a path, which goes with the disk.
  if (!now.device || !confirmed.device)
    return confirmed.filesystem == now.filesystem && confirmed.origin == now.origin;
  if (confirmed.device->number != now.device->number) return false;
  // A mount whose disk is gone is still the volume's to unmount. So is a device file, even when it
  // has come to show another disk.
  return now.is_raw || now.device->sequence == 0 || confirmed.device->sequence == 0 ||
         confirmed.device->sequence == now.device->sequence;
}

Result<bool> ShowsStaging(const Kernel& kernel, const MountEntry& target,
                          const AbsolutePath& staging) {
  const MountList staged = CSI_TRY(kernel.mounts.AtOrUnder(staging));
  return std::ranges::any_of(staged,
                             [&](const MountEntry& mount) { return ShowsPartOf(target, mount); });
}

bool ShowsBareStaging(const MountEntry& target, const AbsolutePath& staging) {
  // The directory above a staging path is named after its volume.
  return target.root.Name() == staging.Name() &&
         target.root.Parent().Name() == staging.Parent().Name();
}

}  // namespace csi_shim
