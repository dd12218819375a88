// The options of `docker volume create`. Values in, values out.
#pragma once

#include "model/driver.h"
#include "model/request.h"
#include "volume_plugin/in_volume.h"

namespace csi_shim::plugin {

struct VolumeSpec {
  DesiredMount
      mount;  // With no target or owner. It has a driver and a handle only if they are given.
  StorageRequest storage;
  // By name or handle.
  std::optional<std::string> from;
  std::optional<std::string> from_snapshot;
  DirectoryOwner owner;
  std::optional<bool> is_whole;  // Whether containers see all of an adopted volume.

  bool IsCopy() const { return from || from_snapshot; }
  bool Adopts() const { return !mount.request.volume.handle.empty(); }
};

// Errors are kUsage, and quote no value that could be a credential.
Result<VolumeSpec> ParseVolumeOptions(const StringMap& options);

}  // namespace csi_shim::plugin
