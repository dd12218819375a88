// What the kernel showed of a mount, as records keep it.
#pragma once

#include <optional>
#include <string>

#include "base/path.h"
#include "model/host.h"

namespace csi_shim {

// What a path showed when the driver confirmed it, to tell the volume's mount from any other.
struct MountIdentity {
  std::string boot_id;
  NamespaceId seen_from = 0;
  dev_t filesystem = 0;
  AbsolutePath root;   // Which directory or device file of it.
  std::string origin;  // A digest of its type and source, which can hold a credential.
  std::optional<BlockDevice> device;  // Set for a whole filesystem on one, and for a raw device.
  bool is_raw = false;
  bool read_only = false;
  bool shows_staging = false;  // A target that was bound from the staging mount.

  friend bool operator==(const MountIdentity&, const MountIdentity&) = default;
};

// What lay under one of the volume's mounts. The volume is in use until nobody else has that.
struct Footprint {
  std::string boot_id;
  dev_t filesystem = 0;  // Its own, or for a raw device the one that has its device file.
  AbsolutePath part;     // The directory of it, or that file.
  bool is_raw = false;
  BlockDevice device;  // The raw one, or one under a filesystem that was mounted whole. Or zero.
  FilesystemInstance instance;
  bool has_source = false;  // It was bound from a mount that is not ours, and that may stay.

  bool HasDevice() const { return device.number != 0; }

  friend bool operator==(const Footprint&, const Footprint&) = default;
};

}  // namespace csi_shim
