#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/path.h"
#include "base/time.h"

namespace csi_shim {

// What is free is so for any user. A filesystem that does not count has totals of zero.
struct FilesystemSpace {
  std::uint64_t bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t inodes = 0;
  std::uint64_t free_inodes = 0;
  std::uint64_t used_bytes = 0;
};

// Asks from children, so that one that hangs delays no other. A filesystem that fails, or is silent
// until `call` ends, gets no answer. Of a block device only `bytes` is known.
std::vector<std::optional<FilesystemSpace>> MeasureSpace(const std::vector<AbsolutePath>& paths,
                                                         const Call& call);

}  // namespace csi_shim
