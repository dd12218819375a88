#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "os/child.h"
#include "volume/host.h"

namespace csi_shim {

// Asks mounted filesystems whether they still answer. One child serves a whole batch, and another
// takes over the rest whenever one stalls. A mount never has two probes stuck in it. Thread-safe.
class MountProber {
 public:
  Result<std::vector<MountHealth>> Probe(const std::vector<AbsolutePath>& mount_points,
                                         const Call& call);

 private:
  bool HasStuckProbe(const AbsolutePath& mount_point);

  std::mutex mutex_;
  // By mount id, which is not reused while a probe is inside. Guarded by mutex_.
  std::map<std::uint64_t, Child> stuck_;
};

}  // namespace csi_shim
