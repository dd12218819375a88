#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "volume/host.h"
#include "volume/identity.h"

namespace csi_shim {

// What the daemon has learnt about a volume that its records do not say. All of it is a hint:
// losing it delays a repair and no more.
struct Observed {
  std::map<AbsolutePath, MountHealth> sick_mounts;
  bool seems_detached = false;
  std::string last_error;
  std::string notice;  // Such as a changed publish context.
  // An answer to a question that was asked before these is out of date.
  TimePoint attachment_changed = TimePoint::min();
  TimePoint mounts_changed = TimePoint::min();
};

// Thread-safe.
class Observations {
 public:
  Observed Of(const VolumeKey& key) const {
    const std::lock_guard lock(mutex_);
    const auto found = volumes_.find(key);
    return found == volumes_.end() ? Observed() : found->second;
  }

  // `change` takes an Observed&, and must not block.
  void Update(const VolumeKey& key, const auto& change) {
    const std::lock_guard lock(mutex_);
    change(volumes_[key]);
  }

  void Forget(const VolumeKey& key) {
    const std::lock_guard lock(mutex_);
    volumes_.erase(key);
  }

 private:
  mutable std::mutex mutex_;
  std::map<VolumeKey, Observed> volumes_;  // Guarded by mutex_.
};

}  // namespace csi_shim
