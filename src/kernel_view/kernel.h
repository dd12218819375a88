// This folder answers three questions for the engine, doctor, conformance and the built-in driver:
// what is mounted at a path (identity.h), whether it works (health.h), and who holds it
// (holders.h). namespaces.h tells whether our view of all that can be trusted. Nothing here changes
// anything.
#pragma once

#include "model/host.h"
#include "model/mount_table.h"

namespace csi_shim {

// Where the answers come from.
struct Kernel {
  const MountTable& mounts;
  const Host& host;
};

}  // namespace csi_shim
