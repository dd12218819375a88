#pragma once

#include <map>
#include <string>

#include "base/mutex.h"
#include "mounter/parts.h"
#include "reconcile/mount_follower.h"

namespace csi_shim {

// A call that the driver does not implement. CSI forbids repeating it as long as nothing changes.
struct Unimplemented {
  std::uint64_t serial = 0;  // Of the desired entry.
  std::vector<AbsolutePath> sockets;
  std::vector<std::optional<std::uint64_t>>
      stamps;  // Theirs. A driver that restarts makes a new one.
  Error error;
};

// What the daemon has learnt about a volume that its records do not say. All of it is a hint:
// losing it delays a repair and no more.
struct Observed : Suspicions {
  std::string notice;                                   // Such as a changed publish context.
  std::string ailment;                                  // The driver's own word.
  std::map<AbsolutePath, Unimplemented> unimplemented;  // By target.
  // An answer to a question that was asked before these is out of date.
  TimePoint attachment_changed = TimePoint::min();
  TimePoint mounts_changed = TimePoint::min();
};

// Thread-safe.
class Observations {
 public:
  Observed Of(const VolumeKey& key) const {
    const MutexLock lock(mutex_);
    const auto found = volumes_.find(key);
    return found == volumes_.end() ? Observed() : found->second;
  }

  // `change` takes an Observed&, and must not block.
  void Update(const VolumeKey& key, const auto& change) {
    const MutexLock lock(mutex_);
    change(volumes_[key]);
  }

  void Forget(const VolumeKey& key) {
    const MutexLock lock(mutex_);
    volumes_.erase(key);
  }

  MountFollower& follower() { return follower_; }

 private:
  MountFollower follower_;
  mutable Mutex mutex_;
  std::map<VolumeKey, Observed> volumes_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
