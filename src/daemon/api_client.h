#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "library/driver_survey.h"
#include "reconcile/change_feed.h"
#include "reconcile/desired_state.h"

namespace csi_shim {

struct PendingChange {
  std::string target;
  bool withdrawn = false;
  std::string reason;
};

struct ListedVolume {
  VolumeReport report;
  std::optional<std::chrono::system_clock::time_point> next_attempt;
};

// The daemon of a root, as csishim.proto describes it. Thread-safe.
class ApiClient {
 public:
  // kRetry, at once, when no daemon runs.
  static Result<ApiClient> Connect(const Layout& layout);

  // Each waits up to `wait` for the request to be carried out, and gives what is not.
  Result<std::vector<PendingChange>> Mount(const DesiredMount& mount, Duration wait,
                                           const Call& call) const;
  Result<std::vector<PendingChange>> Unmount(const std::string& owner, const AbsolutePath& target,
                                             Duration wait, const Call& call) const;
  Result<std::vector<PendingChange>> Apply(const std::string& owner,
                                           const std::vector<DesiredMount>& mounts, bool prune,
                                           Duration wait, const Call& call) const;
  Result<std::vector<PlannedChange>> Preview(const std::string& owner,
                                             const std::vector<DesiredMount>& mounts, bool prune,
                                             const Call& call) const;

  // Empty if there is none.
  Result<std::string> ClusterProblem(const Call& call) const;
  Result<std::vector<ListedVolume>> List(const Call& call,
                                         const std::optional<VolumeId>& only = std::nullopt) const;
  Result<InUseReport> VolumesInUse(const Call& call) const;
  Result<std::vector<DriverReport>> ListDrivers(const Call& call) const;

  // Runs until `stop`, until `on_event` gives false, or until the daemon goes away, which is
  // kRetry. A revision of zero starts with a snapshot.
  Result<void> Watch(std::uint64_t after_revision,
                     const std::function<bool(const FeedEvent&)>& on_event,
                     std::stop_token stop) const;

 private:
  struct Link;
  explicit ApiClient(std::shared_ptr<Link> link) : link_(std::move(link)) {}

  std::shared_ptr<Link> link_;
};

}  // namespace csi_shim
