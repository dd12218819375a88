// Who holds a mount or a device, in any namespace that we can see. All of it is slow, and is asked
// only when the answer decides something.
#pragma once

#include <string>
#include <vector>

#include "mounts/kernel.h"
#include "mounts/mount_index.h"
#include "volume/disk.h"
#include "volume/state.h"

namespace csi_shim {

// Each is a clause, such as "process 12 (sleep) has its working directory there".
using HolderNames = std::vector<std::string>;

// The first few, as one clause. With none, the kinds of holder that we cannot see.
std::string ListHolders(const HolderNames& holders);

using HoldFilter = std::function<bool(const OpenFile&)>;

// Whether a file makes an unmount of `path` fail with EBUSY.
HoldFilter HoldsMount(const MountIndex& ours, const ForeignIndex& foreign,
                      const AbsolutePath& path);
// Whether it is the device, or a file of its filesystem.
bool HoldsDevice(const OpenFile& file, const SoleDevice& sole);
// Whether it is a mount of the device's filesystem, or a bind of a raw device's file.
bool ShowsDevice(const MountEntry& mount, const SoleDevice& sole);

// The first file of each holder that `holds` accepts.
std::vector<OpenFile> OnePerHolder(const std::vector<OpenFile>& files, const HoldFilter& holds);

// Whoever has such a file.
HolderNames Openers(const Host& host, const HoldFilter& holds);
// All that makes an unmount of `path` fail with EBUSY.
Result<HolderNames> HoldersOfMount(const Kernel& kernel, const AbsolutePath& path);
// The mounts that `is_sought` accepts, here and in other namespaces. Left out are ours that
// `is_known` accepts, and their copies.
Result<HolderNames> FindMounts(
    const MountTable& mounts, const MountFilter& is_sought,
    const MountFilter& is_known = [](const MountEntry&) { return false; });

// Refuses while anything is mounted at or under `path`, here or in another namespace, from which
// an rmdir would rip it away.
Result<void> CheckUnmountedEverywhere(const MountTable& mounts, const Disk& disk,
                                      const AbsolutePath& path);

}  // namespace csi_shim
