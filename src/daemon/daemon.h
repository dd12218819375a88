#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "daemon/api_service.h"
#include "daemon/metrics.h"
#include "discovery/driver_registry.h"
#include "flex/installation.h"
#include "kube/membership.h"
#include "library/engine.h"
#include "os/mount_monitor.h"
#include "reconcile/health_check.h"
#include "reconcile/reconciler.h"
#include "reconcile/work_queue.h"

namespace csi_shim {

namespace kube {
class ClusterMember;
}
namespace plugin {
class Volumes;
}

struct DaemonOptions {
  Duration call_timeout = std::chrono::minutes(2);
  Duration verify_period = std::chrono::minutes(1);
  Duration resync_period = std::chrono::minutes(1);
  std::size_t max_calls_per_driver = 64;
  std::optional<std::string> metrics_address;
  AbsolutePath flex_directory = flex::KubeletsDirectory();
  std::optional<kube::Membership> cluster;
  std::optional<gid_t> socket_group;
  std::optional<AbsolutePath> plugin_socket;
};

// Wires the engine, the desired state, the driver registry and the API together, and gives them
// their threads and timers. It lives as long as its process: a thread can be stuck in the kernel,
// so it is stopped but never destroyed.
class Daemon {
 public:
  // Returns once the state is recovered and the API answers. Refuses a root that has a daemon.
  static Result<Daemon*> Start(const AbsolutePath& root, EngineOptions wiring,
                               const DaemonOptions& options);

  // Cancels the calls under way, and leaves every mount in place. End the process next.
  void Stop(TimePoint deadline);

 private:
  explicit Daemon(DaemonOptions options);

  Result<void> OpenRoot(const AbsolutePath& root, EngineOptions wiring);
  Result<void> StartServing();
  Result<void> StartApi();
  // Whether it did answer.
  bool KeepApiAnswering();
  void StartRegistry();
  void StartTimers();
  void FollowMounts(MountMonitor& monitor);
  RunOutcome Work(const std::string& key, std::stop_token stop);

  void RouteToCluster(EngineOptions& wiring);
  Result<void> PrepareCluster(const kube::Membership& membership);

  void Enqueue(const VolumeKey& key, OnBackoff on_backoff);
  void MarkAll(std::string_view action, const Result<std::vector<VolumeKey>>& keys);
  void Every(Duration period, std::function<void()> task);

  Result<void> CheckRegistration(const Registration& registration, const Call& call);
  std::vector<DriverReport> SurveyRegistry(const Call& call);
  Gauges ReadGauges();

  const DaemonOptions options_;
  std::stop_source stopping_;
  Observations observations_;
  ChangeFeed feed_;
  HealthChecks health_checks_;
  WorkQueue volumes_;            // And each driver's health checks, which so count against its cap.
  WorkQueue attachment_checks_;  // By driver, so that a slow one delays no other.

  // Set while starting, each before anything can call on it.
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<FileLock> only_daemon_;
  std::optional<DesiredState> desired_;
  std::optional<ReconcileParts> parts_;
  std::optional<Reconciler> reconciler_;
  std::shared_ptr<kube::ClusterMember> cluster_;     // Null outside a cluster.
  std::shared_ptr<plugin::Volumes> plugin_volumes_;  // Null unless the plugin is served.
  std::optional<DriverRegistry> registry_;
  std::unique_ptr<Metrics> metrics_;
  std::atomic<bool> has_worked_ = false;                 // Since memory was last given back.
  std::vector<std::unique_ptr<ApiServer>> api_servers_;  // The last one has the socket.
  std::vector<std::thread> timers_;
};

}  // namespace csi_shim
