#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <stop_token>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/path.h"
#include "base/time.h"
#include "base/unique_fd.h"

namespace csi_shim {

// Hints of where to look. They do not say what happened, so their order cannot matter.
struct DirectoryChanges {
  bool rescan = false;           // Anything may have changed.
  std::set<AbsolutePath> paths;  // Something changed at or below each.
};

// Watches what WalkTree would visit. The directory may be missing, deleted or renamed, and is never
// created. A new subdirectory is watched before it is reported, so a listener that then looks
// misses nothing.
//
// A rescan is reported first, then every `resync_period`, when the kernel has dropped events, and
// every second while inotify is exhausted or the listener fails.
class DirectoryWatcher {
 public:
  // Called on the watcher's own thread, one call at a time.
  using Listener = std::function<Result<void>(const DirectoryChanges&)>;

  DirectoryWatcher(AbsolutePath directory, Duration resync_period, Listener listener);

  // Also reports `path`, which may be anywhere, when it is created, removed or replaced. That lasts
  // as long as the result is held. Thread-safe.
  [[nodiscard]] std::shared_ptr<const AbsolutePath> AlsoWatch(const AbsolutePath& path);

 private:
  using Watches = std::map<int, std::set<AbsolutePath>>;

  void Run(std::stop_token stop);
  DirectoryChanges ReadChanges() CSI_REQUIRES(mutex_);
  // Whether the event may have changed which directories need a watch.
  bool Interpret(const AbsolutePath& path, std::uint32_t mask, DirectoryChanges& changes)
      CSI_REQUIRES(mutex_);
  void Rewatch() CSI_REQUIRES(mutex_);
  void WatchWayTo(const AbsolutePath& path) CSI_REQUIRES(mutex_);
  void Watch(const AbsolutePath& directory, std::uint32_t mask) CSI_REQUIRES(mutex_);

  const std::shared_ptr<const AbsolutePath> directory_;
  const Duration resync_period_;
  const Listener listener_;

  Mutex mutex_;
  UniqueFd inotify_;  // Only the thread changes it, under mutex_.
  Watches watches_ CSI_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<const AbsolutePath>> destinations_
      CSI_GUARDED_BY(mutex_);                 // directory_, and AlsoWatch's.
  int exhausted_ CSI_GUARDED_BY(mutex_) = 0;  // The errno of a missing watch.

  std::jthread thread_;
};

}  // namespace csi_shim
