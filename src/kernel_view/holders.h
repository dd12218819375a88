// Who holds a mount or a device, in any namespace that we can see. All of it is slow, and is asked
// only when the answer decides something.
#pragma once

#include <string>
#include <vector>

#include "kernel_view/kernel.h"
#include "kernel_view/node_scan.h"
#include "model/disk.h"

namespace csi_shim {

// Each is a clause, such as "process 12 (sleep) has its working directory there".
using HolderNames = std::vector<std::string>;

// The first few, as one clause. With none, the kinds of holder that we cannot see.
std::string ListHolders(const HolderNames& holders);

// The error "unknown", if a look at other processes has left that gap.
Result<void> CheckNoGap(const std::string& gap);

// One mount or open file that keeps a volume in use.
struct Holder {
  std::string description;            // One of HolderNames.
  const MountEntry* mount = nullptr;  // One of these three is set. They point into the scan.
  const ForeignMount* foreign = nullptr;
  const OpenFile* file = nullptr;
};

Holder HolderOf(const OpenFile& file);
// Without repeats.
HolderNames NamesOf(const std::vector<Holder>& holders);

// All that makes an unmount of `path` fail with EBUSY, with one file for each process.
std::vector<Holder> WhatKeepsBusy(const NodeScan& scan, const AbsolutePath& path);

// The mounts that `is_sought` accepts, here and in other namespaces. Left out are ours that
// `is_known` accepts, and their copies. Finding none is an error if there could be more.
Result<HolderNames> FindMounts(
    const MountTable& mounts, const MountFilter& is_sought,
    const MountFilter& is_known = [](const MountEntry&) { return false; });

// Refuses while anything is mounted at or under `path`, here or in another namespace, from which
// an rmdir would rip it away.
Result<void> CheckUnmountedEverywhere(const MountTable& mounts, const Disk& disk,
                                      const AbsolutePath& path);

}  // namespace csi_shim
