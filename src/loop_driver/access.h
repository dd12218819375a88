#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "loop_driver/volume.h"

namespace csi_shim::loop {

// A CSI volume capability: the way in which a volume is to be used.
struct Access {
  bool block = false;
  std::string fs_type;  // Empty means whichever the volume has.
  std::vector<std::string> mount_flags;
  bool has_filesystem_options = false;
  std::optional<gid_t> group;
  int mode = 0;
  bool reader_only = false;       // By its mode.
  bool mounts_read_only = false;  // By its mount flags.
  bool exclusive = false;
};

// kRefused, with the reason, unless a volume of that backing can be used so.
Result<void> CheckSupported(const Access& access, Backing backing);

}  // namespace csi_shim::loop
