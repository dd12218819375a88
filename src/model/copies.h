// What we keep of snapshots, and of restores and clones that are under way. Each is written before
// its call, so that whatever the driver may have made can be found again by its name.
#pragma once

#include "model/driver.h"
#include "model/state.h"

namespace csi_shim {

struct SnapshotRecord {
  SnapshotInfo snapshot;
  StringMap parameters;   // With secrets masked.
  CreationRecord source;  // The volume as it was then, which a restore is like.
};

struct PendingCopy {
  Settings settings;       // The handle of its volume is the new name.
  StorageRequest storage;  // With secrets masked.
};

}  // namespace csi_shim
