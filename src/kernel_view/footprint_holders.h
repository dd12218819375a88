// Promise 3: whether anyone else has what lay under a volume's mount, on any kind of storage.
#pragma once

#include <functional>

#include "kernel_view/holders.h"
#include "model/mount_identity.h"

namespace csi_shim {

// What a mount of our namespace is, by its path.
enum class MountRole {
  kLeaving,  // The volume's own, which the teardown takes away.
  kStaying,  // Some volume's, which keeps whatever it shows in use.
  kDrivers,  // A driver's own workings.
  kStrangers,
};

struct HolderSearch {
  Footprint footprint;
  std::optional<int> mount_id;  // Of our own mount of it, while there is one.
  // The volume's mount points. The copy of one goes with its rmdir, and holds nothing by itself.
  std::vector<AbsolutePath> mount_points;
  std::function<MountRole(const MountEntry&)> role_of;
  std::function<NamespaceId()> drivers_namespace;
  // Until the reverse call, the driver's helpers may have the device open.
  bool is_before_call = false;
};

struct HolderReport {
  std::vector<Holder> holders;
  // The kernel says that it is in use, and no mount that we can see accounts for that.
  bool is_unexplained = false;
};

// Whether the kernel proves that nobody has it: its disk opens exclusively, or its filesystem has
// ended. That needs no scan.
Result<bool> IsProvedFree(const Host& host, const Footprint& footprint);

// Only the mounts that strangers have made in our own namespace.
std::vector<Holder> FindBindsOf(const MountIndex& ours, const HolderSearch& search);

// All holders. Finding none is an error if there could be more.
Result<HolderReport> FindHoldersOf(const Host& host, const NodeScan& scan,
                                   const HolderSearch& search);

// For a call that may have mounted something at `path` which was gone before we looked: the mounts
// in containers that could be copies of it.
Result<std::vector<Holder>> FindOrphanedMounts(const Host& host, const NodeScan& scan,
                                               const AbsolutePath& path, std::string_view handle,
                                               bool is_raw);

// As opposed to the filesystems that a container is made of.
bool MayBeVolume(const MountEntry& mount);

}  // namespace csi_shim
