#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "discovery/registration_scan.h"
#include "os/directory_watcher.h"
#include "reconcile/work_queue.h"

namespace csi_shim {

// Both callbacks are called from several threads at once, with no lock held, and from before the
// registry's constructor returns.
struct DriverRegistryOptions {
  AbsolutePath directory;  // Made if it is missing.
  Duration resync_period = std::chrono::minutes(1);
  // Whether the driver can be used. It must return when the call is stopped. Any error is retried.
  // All but kRetry are also sent to the registrar, which may exit on that.
  std::function<Result<void>(const Registration&, const Call&)> validate;
  // The name gained or lost a registration, or the driver behind one was restarted.
  std::function<void(const std::string& name)> on_change;
  Duration validate_timeout = std::chrono::minutes(2);
  BackoffPolicy backoff;
};

// Registers the CSI drivers that announce themselves in a directory, as kubelet does. Thread-safe.
//
// No event is acted on. It only causes a look at the directory, and what a handshake finds out is
// kept with the socket that it was made with, so it can neither outlive that socket nor touch the
// next one at the same path.
class DriverRegistry {
 public:
  explicit DriverRegistry(DriverRegistryOptions options);
  ~DriverRegistry();

  // The name's registrations whose registrar still listens, newest first.
  std::vector<Registration> Find(std::string_view name);
  // The same for all names, in their order.
  std::vector<Registration> List();

  // Waits until each socket that was there at the start has had its first attempt. A hung one can
  // take minutes, so keep the call short. False if the call ended first.
  bool AwaitFirstScan(const Call& call);

 private:
  struct Plugin;
  using Plugins = std::map<AbsolutePath, std::shared_ptr<Plugin>>;

  std::vector<Registration> Live(const std::function<bool(const Registration&)>& is_wanted);

  Result<void> Scan(const DirectoryChanges& changes);
  void Replace(const Plugins& found, const DirectoryChanges& changes);
  void MarkForLook(const AbsolutePath& path, OnBackoff on_backoff);

  RunOutcome Look(const AbsolutePath& path, std::stop_token stop);
  Result<void> Handshake(Plugin& plugin, const Call& call);
  Result<Registration> Validate(Plugin& plugin, const Registration& registration, const Call& call);
  void Publish(Plugin& plugin, const std::optional<Registration>& registration);

  const DriverRegistryOptions options_;

  Mutex mutex_;
  Plugins plugins_ CSI_GUARDED_BY(mutex_);                                // Only Scan changes it.
  std::optional<std::set<AbsolutePath>> untried_ CSI_GUARDED_BY(mutex_);  // Of the first scan.
  std::condition_variable_any tried_;
  std::uint64_t sockets_seen_ = 0;  // Scan's own.

  WorkQueue queue_;
  DirectoryWatcher watcher_;
};

}  // namespace csi_shim
