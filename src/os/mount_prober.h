#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/mutex.h"
#include "model/host.h"
#include "os/child.h"

namespace csi_shim {

// Asks mounted filesystems whether they still answer. One child serves a whole batch, and another
// takes over the rest whenever one stalls. A mount never has two probes stuck in it.
// Thread-safe.
class MountProber {
 public:
  // With that many children stuck, a batch gets only one more, and what it does not reach passes
  // for healthy until the next.
  static constexpr std::size_t kMostChildren = 64;

  Result<std::vector<ProbeAnswer>> Probe(const std::vector<AbsolutePath>& mount_points,
                                         const Call& call);

 private:
  bool HasStuckProbe(const AbsolutePath& mount_point);
  // Gives the positions in `wave` that no child was left for.
  Result<std::vector<std::size_t>> ProbeWave(const std::vector<AbsolutePath>& mount_points,
                                             const std::vector<std::size_t>& wave, const Call& call,
                                             std::vector<ProbeAnswer>& health);
  // Forgets those that have ended.
  std::size_t CountStuck();

  Mutex mutex_;
  // By mount id, which is not reused while a probe is inside.
  std::map<std::uint64_t, Child> stuck_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
