// What is mounted at a path. Enters no filesystem.
#pragma once

#include <optional>
#include <string>

#include "kernel_view/kernel.h"
#include "kernel_view/mount_relations.h"
#include "model/mount_identity.h"

namespace csi_shim {

// What a path shows: a mount, a block device, or a block device's file that is mounted there.
struct Occupant {
  std::optional<MountEntry> mount;
  std::optional<RawDevice> raw;

  explicit operator bool() const { return mount || raw; }
  // A read-only bind of a device file can still be written through, so there the device decides.
  bool IsReadOnly() const { return raw ? raw->read_only : mount.value().read_only; }
};

Result<Occupant> OccupantOf(const Kernel& kernel, const AbsolutePath& path);

// These three need an occupant.
Result<MountIdentity> Identify(const Kernel& kernel, const Occupant& occupant, std::string boot_id);
// None for a mere directory of a disk, which is the host's to look after.
Result<std::vector<BlockDevice>> OwnDisksOf(const Kernel& kernel, const Occupant& occupant);
// A mount that `is_known` accepts is nobody's source. Without that, none is looked for.
Result<Footprint> FootprintOf(const Kernel& kernel, const AbsolutePath& path,
                              const Occupant& occupant, std::string boot_id,
                              const MountFilter& is_known);

// Whether `now` is the mount that was `confirmed`, or one with which a driver has healed it: a new
// filesystem with no block device, and the same type, source and directory.
bool IsSameVolume(const MountIdentity& confirmed, const MountIdentity& now);

// Whether `target` shows all or part of what is mounted at or under `staging`.
Result<bool> ShowsStaging(const Kernel& kernel, const MountEntry& target,
                          const AbsolutePath& staging);

// Whether `target` is a bind of the directory under the staging mount, on the host's own disk.
bool ShowsBareStaging(const MountEntry& target, const AbsolutePath& staging);

}  // namespace csi_shim
