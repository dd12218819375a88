#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "flex/catalog.h"
#include "os/directory_watcher.h"
#include "reconcile/work_queue.h"

namespace csi_shim::flex {

struct ProberOptions {
  AbsolutePath directory;  // May be missing, and is never made.
  Duration resync_period = std::chrono::minutes(1);
  // A driver was loaded, failed to load or is gone. Called from several threads at once, with no
  // lock held, and from before the prober's constructor returns.
  std::function<void(const std::string& name)> on_change;
  Duration init_timeout = std::chrono::minutes(2);
  // The least time from one `init` of a driver to its next.
  Duration init_interval = std::chrono::seconds(1);
  // How long a change waits for the rest of its burst.
  Duration settle_time = std::chrono::milliseconds(100);
};

// The daemon's catalog: keeps every driver of a directory loaded as its files change. A change only
// marks its own driver. Marks are merged and never dropped, so an `init` follows the last write.
class Prober final : public Catalog {
 public:
  explicit Prober(ProberOptions options);

  // Waits for a driver's first `init`, and for no later one.
  Loaded Find(const std::string& name, const std::optional<AbsolutePath>& recorded,
              const Call& call) override;
  // Waits for no `init`.
  Result<std::vector<CatalogEntry>> List(const Call& call) override;

 private:
  struct Slot {
    bool is_present = false;
    std::optional<Loaded> loaded;  // Unset until its first `init` ends.
    TimePoint next_init = TimePoint::min();
    // Of the latest `init`.
    std::stop_source abandon;
    std::string executable_stamp;
  };

  Result<void> MarkChanged(const DirectoryChanges& changes);
  void Mark(const std::string& home, TimePoint not_before);
  RunOutcome Reload(const std::string& home, std::stop_token stop);
  RunOutcome AbandonIfReplaced(const std::string& home);
  void Unload(const Installation& installation);
  void Keep(const Installation& installation, const Loaded& loaded);

  const ProberOptions options_;

  // The keys of both maps and both queues are the names of drivers' directories.
  std::map<std::string, std::string> tree_stamps_;  // MarkChanged's own.
  Mutex mutex_;                                     // Never held while a driver runs.
  std::map<std::string, Slot> slots_ CSI_GUARDED_BY(mutex_);
  std::condition_variable_any changed_;

  WorkQueue reloads_;
  WorkQueue abandonments_;
  DirectoryWatcher watcher_;
};

}  // namespace csi_shim::flex
