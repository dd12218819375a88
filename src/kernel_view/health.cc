#include "kernel_view/health.h"

#include <algorithm>
#include <array>
#include <map>
#include <system_error>

#include "base/text.h"

namespace csi_shim {
namespace {

MountHealth Impaired(std::string trouble) { return {MountState::kMounted, std::move(trouble)}; }

// These go read-only after errors. Others, such as squashfs, are so whatever their mount says.
bool TurnsReadOnlyOnErrors(std::string_view type) {
  return std::ranges::count(
             std::to_array<std::string_view>({"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs"}),
             type) > 0;
}

MountHealth Unknown(const Error& error) {
  return Impaired("whether it works is unknown: " + error.message);
}

MountHealth HealthOfDisks(const Kernel& kernel, const Occupant& occupant) {
  const auto disks = OwnDisksOf(kernel, occupant);
  if (!disks) return Unknown(disks.error());
  for (const BlockDevice& disk : *disks) {
    const auto fault = kernel.host.FaultOf(disk.number);
    if (!fault || !fault->empty()) return fault ? Impaired(*fault) : Unknown(fault.error());
  }
  return {};
}

MountHealth HealthOfRaw(const Kernel& kernel, const Occupant& occupant,
                        const MountIdentity* confirmed) {
  const auto is_gone = confirmed != nullptr && confirmed->device
                           ? kernel.host.HasVanished(*confirmed->device)
                           : false;
  if (!is_gone) return Unknown(is_gone.error());
  if (*is_gone)
    return {MountState::kBroken, "its disk is gone, and another may get the device's number"};
  if (occupant.mount && occupant.mount->is_deleted) return Impaired("its device file is deleted");
  if (confirmed != nullptr && !confirmed->read_only && occupant.IsReadOnly()) {
    return Impaired("its device has gone read-only");
  }
  return HealthOfDisks(kernel, occupant);
}

}  // namespace

MountHealth VisibleHealth(const Kernel& kernel, const Occupant& occupant,
                          const MountIdentity* confirmed) {
  if (occupant.raw) return HealthOfRaw(kernel, occupant, confirmed);
  if (!occupant.mount) return {};
  const MountEntry& mount = *occupant.mount;
  // An ext4 in this state still answers stat, and nothing else.
  if (std::ranges::count(Split(mount.options, ','), "shutdown") > 0) {
    return {MountState::kBroken, "its filesystem has shut down"};
  }
  if (mount.is_deleted) return {MountState::kBroken, "the directory that it shows is deleted"};
  if (confirmed != nullptr ? mount.read_only && !confirmed->read_only
                           : mount.has_gone_read_only && TurnsReadOnlyOnErrors(mount.fs_type)) {
    return Impaired("its filesystem has gone read-only");
  }
  return HealthOfDisks(kernel, occupant);
}

Result<std::vector<MountHealth>> CheckHealth(const Kernel& kernel,
                                             const std::vector<AbsolutePath>& paths,
                                             const Call& call,
                                             const std::function<bool(std::size_t)>& is_diskless) {
  const std::vector<ProbeAnswer> answers = CSI_TRY(kernel.host.Probe(paths, call));
  std::vector<MountHealth> health(paths.size());
  std::map<dev_t, MountHealth> by_device;  // Asking once for each keeps an idle daemon idle.
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const ProbeAnswer& answer = answers[i];
    if (answer.is_hung) {
      health[i] = {MountState::kHung};
    } else if (answer.os_error != 0) {
      health[i] = {MountState::kBroken, std::generic_category().message(answer.os_error)};
    } else if (is_diskless(i) && !answer.is_deleted) {
      continue;
    } else if (const auto known = by_device.find(answer.device);
               known != by_device.end() && !answer.is_deleted) {
      health[i] = known->second;
    } else if (const auto occupant = OccupantOf(kernel, paths[i]); occupant && *occupant) {
      health[i] = VisibleHealth(kernel, *occupant, nullptr);
      if (!answer.is_deleted) by_device[answer.device] = health[i];
    }
  }
  return health;
}

std::string Describe(const AbsolutePath& path, const MountHealth& health) {
  if (health.state == MountState::kHung) return fmt::format("the mount at {} is hung", path);
  return fmt::format("the mount at {} is {}: {}", path,
                     health.state == MountState::kBroken ? "broken" : "impaired", health.trouble);
}

}  // namespace csi_shim
