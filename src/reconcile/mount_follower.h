#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "model/state.h"

namespace csi_shim {

// Turns "the mount table has changed" into the volumes whose mounts have. It asks each path, so
// its cost does not grow with other people's mounts. Thread-safe.
class MountFollower {
 public:
  // Takes what is at the volume's paths now as what should stay there.
  void Follow(const MountTable& mounts, const VolumeState& state);
  // For as long as we change them ourselves.
  void Ignore(const VolumeKey& key);

  // Gives each volume once, until it is followed again.
  std::vector<VolumeKey> FindChanged(const MountTable& mounts);

 private:
  struct Stamps {
    VolumeKey key;
    std::vector<std::pair<AbsolutePath, std::uint64_t>> by_path;
  };

  Mutex mutex_;
  std::map<VolumeKey, std::shared_ptr<const Stamps>> followed_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
