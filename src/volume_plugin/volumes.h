#pragma once

#include <condition_variable>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "mounter/mounter.h"
#include "reconcile/reconciler.h"
#include "reconcile/work_queue.h"
#include "volume_plugin/options.h"

namespace csi_shim::plugin {

inline constexpr std::string_view kOwner = "volume-plugin";

struct VolumeListing {
  std::string name;
  Stored<PluginVolume> stored;
  std::size_t users = 0;
  std::optional<AbsolutePath> mountpoint;  // Set while it has users.
};

// Whether whoever sent a request has stopped waiting for the answer.
using HasLeft = std::function<bool()>;

// The volumes of Docker and Podman, as one more owner of desired mounts. Engines lose Unmounts and
// send stray ones, so a mount is withdrawn only when its count and the kernel both say that no
// container has it. Thread-safe.
class Volumes {
 public:
  using NameOfDriverAt =
      std::function<Result<std::string>(const std::string& endpoint, const Call&)>;

  // The first two outlive it.
  Volumes(const Mounter& mounter, const ReconcileParts& parts, std::stop_token stop,
          NameOfDriverAt name_of_driver_at);

  // Takes up the releases that an earlier daemon left. Call it once, before all else.
  Result<void> Recover();

  // These two read our records alone, and wait for nothing.
  std::optional<VolumeListing> Get(const std::string& name) const;
  Result<std::vector<VolumeListing>> List() const;

  Result<void> Create(const std::string& name, const StringMap& options);
  Result<void> Remove(const std::string& name, const HasLeft& has_left);
  // Gives the path for the container.
  Result<AbsolutePath> Mount(const std::string& name, const std::string& id,
                             const HasLeft& has_left);
  Result<void> Unmount(const std::string& name, const std::string& id);

 private:
  StateRoot& root() const { return parts_.mounter.root; }
  Call NewCall() const { return {.timeout = parts_.call_timeout, .stop = stop_}; }
  AbsolutePath TargetOf(const std::string& name) const;
  AbsolutePath MountpointOf(const std::string& name, const PluginVolume& record) const;
  Result<PluginVolume> Require(const std::string& name) const;

  // Runs `work` with no Create or Remove of that name beside it, and if `is_alone`, no Mount
  // either.
  Result<void> InTurn(const std::string& name, bool is_alone,
                      const std::function<Result<void>()>& work);
  std::optional<VolumeListing> ListingOf(const std::string& name,
                                         const Result<std::vector<std::string>>& user_files) const;
  // Finds the driver, and the handles of what the options know by name.
  Result<void> Resolve(VolumeSpec& spec) const;
  Result<void> CreateInTurn(const std::string& name, const StringMap& options, VolumeSpec spec);
  Result<void> RemoveInTurn(const std::string& name, const HasLeft& has_left);
  // Settles which files an adopted volume shows, at its first mount.
  Result<void> Present(const std::string& name, PluginVolume& record, const HasLeft& has_left);
  Result<void> Await(const DesiredChange& change, Duration limit, const HasLeft& has_left) const;

  // False while the count is zero and a container still has it.
  Result<bool> ReleaseIfUnused(const std::string& name);

  const Mounter& mounter_;
  ReconcileParts parts_;
  std::stop_token stop_;
  NameOfDriverAt name_of_driver_at_;

  Mutex mutex_;  // Also held while a count changes, or a release is decided.
  std::condition_variable_any turn_ended_;
  std::set<std::string> alone_ CSI_GUARDED_BY(mutex_);
  std::multiset<std::string> mounting_ CSI_GUARDED_BY(mutex_);

  WorkQueue releases_;
};

}  // namespace csi_shim::plugin
