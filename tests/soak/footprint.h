#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "base/path.h"
#include "daemon_rig/reserved_port.h"

namespace csi_shim::test {

// What a daemon takes from its machine.
struct DaemonFootprint {
  std::int64_t heap_kib = 0;  // In use.
  std::int64_t resident_kib = 0;
  std::int64_t peak_kib = 0;  // Unlike that, it does not depend on when memory was last given back.
  std::size_t descriptors = 0;
  std::size_t threads = 0;
  std::size_t files = 0;  // Under its root, directories included.
  std::int64_t file_bytes = 0;

  // Throws if the process is gone.
  static DaemonFootprint Of(pid_t daemon, const AbsolutePath& root, const ReservedPort& metrics);

  std::string Describe() const;
};

}  // namespace csi_shim::test
