// The options of `docker volume create`. Values in, values out.
#pragma once

#include "model/driver.h"
#include "model/request.h"

namespace csi_shim::plugin {

struct VolumeSpec {
  DesiredMount mount;  // With no target or owner. It has a handle only if it adopts a volume.
  StorageRequest storage;
  std::optional<bool> is_whole;  // Whether containers see all of an adopted volume.

  bool Adopts() const { return !mount.request.volume.handle.empty(); }
};

// Errors are kUsage, and quote no value that could be a credential.
Result<VolumeSpec> ParseVolumeOptions(const StringMap& options);

}  // namespace csi_shim::plugin
