#include "daemon/daemon.h"

#include <malloc.h>

#include <algorithm>
#include <iterator>
#include <random>
#include <set>
#include <tuple>

#include "base/log.h"
#include "daemon/api_client.h"
#include "daemon/service_manager.h"
#include "flex/prober.h"
#include "kernel_view/namespaces.h"
#include "kube/cluster_member.h"
#include "library/usage.h"
#include "model/mount_index.h"
#include "os/system_clock.h"
#include "os/unix_socket.h"
#include "reconcile/attachment_check.h"
#include "reconcile/resync.h"
#include "store/kubelet_tree.h"
#include "volume_plugin/protocol.h"

namespace csi_shim {
namespace {

// No daemon makes a change a microsecond, so a later one starts beyond every earlier revision.
std::uint64_t FirstRevision() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

// With a driver's name after it, the queue's key for that driver's health checks.
constexpr std::string_view kHealthOf = "/health of ";

// A full xfs or btrfs has no room even for a socket, and nothing could be withdrawn without one. So
// each daemon leaves the next a file to give up.
Result<void> WithRoomForSocket(StateRoot& root, const std::function<Result<void>()>& listen) {
  constexpr std::uint64_t kMostBytes = 1U << 20U;
  constexpr std::uint64_t kShareOfDisk = 64;
  Disk& disk = root.disk();
  const AbsolutePath reserve = root.layout().Reserve();
  // Freed blocks come back only with the next commit.
  if (disk.Unlink(reserve)) std::ignore = disk.Sync(reserve.Parent());
  CSI_TRY(listen());
  const std::string zeros(
      std::min(kMostBytes, CSI_TRY(disk.CapacityAt(reserve.Parent())) / kShareOfDisk), '\0');
  std::ignore =
      disk.Write(reserve, zeros, {.is_for_overwriting = true});  // Which is not compressed.
  return {};
}

void WarnOfOneWayPropagation(const MounterParts& parts) {
  const auto table = parts.mounts.All();
  if (!table) return;
  const MountEntry* carrier = (*table)->Around(parts.root.layout().Plugins());
  const auto warning =
      carrier != nullptr ? FindOneWayPropagation(parts.kernel(), *carrier) : std::nullopt;
  if (warning) Log(LogLevel::kWarning, "{}", *warning);
}

VolumeKey KeyNamed(std::string_view name) {
  const std::size_t slash = name.find('/');
  return VolumeKey::FromDirectories(name.substr(0, slash), name.substr(slash + 1));
}

// One that is known to be sick is left out, or each scrape would leave a child stuck in it.
std::vector<std::pair<VolumeId, VolumeStats>> MeasureUsage(const MountTable& mounts,
                                                           const ChangeFeed& feed) {
  std::vector<std::pair<VolumeId, VolumeStats>> usage;
  std::vector<AbsolutePath> paths;
  for (const auto& report : feed.All()) {
    const auto path =
        report->volume && report->problem.empty() ? WhereToMeasure(mounts, *report) : std::nullopt;
    if (!path) continue;
    usage.emplace_back(*report->volume, VolumeStats());
    paths.push_back(*path);
  }
  const std::vector<VolumeStats> measured =
      MeasureInKernel(paths, {.timeout = std::chrono::seconds(1)});
  for (std::size_t i = 0; i < usage.size(); ++i) usage[i].second = measured[i];
  return usage;
}

}  // namespace

Daemon::Daemon(DaemonOptions options)
    : options_(std::move(options)),
      feed_(FirstRevision()),
      volumes_(std::bind_front(&Daemon::Work, this),
               {.scheduling = {.max_running_per_group = options_.max_calls_per_driver,
                               .seed = std::random_device()()}}),
      attachment_checks_([this](const std::string& driver, std::stop_token stop) {
        MarkAll("checking the attachments of " + driver, CheckAttachments(*parts_, driver, stop));
        return RunOutcome::kDone;
      }) {}

Result<Daemon*> Daemon::Start(const AbsolutePath& root, EngineOptions wiring,
                              const DaemonOptions& options) {
  // Workers come and go, and glibc would keep up to eight heaps a core for them.
  mallopt(M_ARENA_MAX, 2);
  std::unique_ptr<Daemon> daemon(new Daemon(options));
  CSI_TRY(daemon->OpenRoot(root, std::move(wiring)));
  if (options.cluster) CSI_TRY(daemon->PrepareCluster(*options.cluster));
  WarnOfOneWayPropagation(daemon->engine_->parts());
  MountMonitor monitor = CSI_TRY(MountMonitor::Open());
  const std::vector<VolumeKey> known = CSI_TRY(daemon->reconciler_->Recover());
  daemon->StartRegistry();
  CSI_TRY(daemon->StartServing());
  daemon->MarkAll("recovering", known);
  daemon->StartTimers();
  daemon->timers_.emplace_back(
      [self = daemon.get(), monitor]() mutable { self->FollowMounts(monitor); });
  if (daemon->cluster_) daemon->cluster_->Start();
  NotifyReady();
  return daemon.release();
}

Result<void> Daemon::OpenRoot(const AbsolutePath& root, EngineOptions wiring) {
  wiring.drivers.on_aborted = OnAborted::kReturn;  // Backoff is a timer, not a sleeping worker.
  wiring.drivers.registered = [this](const std::string& name) { return registry_->Find(name); };
  wiring.flex_drivers = std::make_shared<flex::Prober>(flex::ProberOptions{
      .directory = options_.flex_directory,
      .resync_period = options_.resync_period,
      .on_change = [this](const std::string& name) { volumes_.WakeGroup(name); },
      .init_timeout = options_.call_timeout});
  wiring.hooks = Reconciler::HooksFor([this]() -> Reconciler& { return *reconciler_; });
  wiring.hooks.on_call = [this](const std::string& driver, std::string_view name,
                                std::chrono::nanoseconds took, const Error* error) {
    if (metrics_) metrics_->CountCall(driver, name, took, error);
  };
  if (options_.cluster) RouteToCluster(wiring);
  engine_ = CSI_TRY(Engine::Open(root.str(), std::move(wiring)));
  if (const auto alone = engine_->CheckNoKubeletRuns(); !alone) {
    return alone.error().WithHint("give the daemon a root of its own", {.option = "root"});
  }
  CSI_TRY(engine_->root().CheckFormat());
  // Long enough for a predecessor that was just killed to be gone.
  auto lock = engine_->root().Lock("daemon", {.timeout = std::chrono::seconds(1)},
                                   StateRoot::LockLife::kLasting);
  if (!lock && lock.error().code == ErrorCode::kRetry)
    return Refused("another daemon is serving {}", root);
  only_daemon_ = CSI_TRY(std::move(lock));
  // In a cluster pods/ is full of our own targets.
  if (options_.cluster && CSI_TRY(ReadKubeletTree(engine_->root())).users.empty()) {
    engine_->root().AssumeNoPodRecords();
  }

  desired_.emplace(engine_->root(), [this](const VolumeKey& key, OnBackoff on_backoff) {
    Enqueue(key, on_backoff);
  });
  parts_.emplace(engine_->parts(), SystemClock(), *desired_, observations_, feed_,
                 options_.call_timeout);
  reconciler_.emplace(*parts_);
  return desired_->Load();
}

Result<void> Daemon::CheckRegistration(const Registration& registration, const Call& call) {
  const DriverQuery query = {registration.name, {"unix://" + registration.endpoint.str()}};
  const CsiPlugin plugin = CSI_TRY(engine_->drivers().FindPlugin(query, call));
  // Only a driver that attaches must have a node id.
  constexpr int kUnimplemented = 12;
  const auto node = plugin.ThisNode(call);
  if (!node && node.error().grpc_status != kUnimplemented) return node.error();
  return node && cluster_ ? kube::CheckTopologyLabels(node->topology) : Result<void>();
}

void Daemon::StartRegistry() {
  registry_.emplace(
      DriverRegistryOptions{.directory = engine_->layout().Registrations(),
                            .resync_period = options_.resync_period,
                            .validate = std::bind_front(&Daemon::CheckRegistration, this),
                            .on_change =
                                [this](const std::string& name) {
                                  volumes_.WakeGroup(name);
                                  if (cluster_) cluster_->OnDriversChanged();
                                },
                            .validate_timeout = options_.call_timeout});
  // A driver that takes longer wakes its volumes when it arrives.
  registry_->AwaitFirstScan({.timeout = Duration(200)});
}

Result<void> Daemon::StartApi() {
  ApiSources sources = {
      .engine = *engine_,
      .parts = *parts_,
      .enqueue = [this](const VolumeKey& key) { Enqueue(key, OnBackoff::kReset); },
      .next_attempt = [this](const VolumeKey& key) { return volumes_.NextAttempt(key.str()); },
      .drivers = std::bind_front(&Daemon::SurveyRegistry, this),
      .cluster_problem = [this] { return cluster_ ? cluster_->LinkProblem() : ""; },
      .stop = stopping_.get_token()};
  if (cluster_)
    sources.served_owners[cluster_->owner()] =
        "delete their pods; or restart the daemon without --node-name, and repeat this";
  if (options_.plugin_socket) {
    sources.served_owners[std::string(plugin::kOwner)] =
        "stop their containers; or restart the daemon without --volume-plugin, and repeat this";
  }
  auto server = CSI_TRY(ApiServer::Start(std::move(sources), options_.socket_group));
  api_servers_.push_back(std::move(server));
  return {};
}

Result<void> Daemon::StartServing() {
  // Requests wait in its backlog until nothing can fail any more, since its server never stops.
  UniqueFd plugin_listener;
  if (options_.plugin_socket) {
    plugin_listener = CSI_TRY(ListenAt(*options_.plugin_socket));
    plugin_volumes_ = std::make_shared<plugin::Volumes>(
        engine_->mounter(), *parts_, stopping_.get_token(),
        [this](const std::string& endpoint, const Call& call) -> Result<std::string> {
          return CSI_TRY(engine_->drivers().Connect(endpoint, call)).name();
        });
    CSI_TRY(plugin_volumes_->Recover());
  }
  if (options_.metrics_address) {
    metrics_ = CSI_TRY(Metrics::Serve(*options_.metrics_address, [this] {
      Gauges gauges = ReadGauges();
      gauges.usage = MeasureUsage(engine_->parts().mounts, feed_);
      return gauges;
    }));
  }
  CSI_TRY(WithRoomForSocket(engine_->root(), [this] { return StartApi(); }));
  if (!plugin_listener) return {};
  return plugin::ServeHttp(std::move(plugin_listener), plugin::HandlerFor(*plugin_volumes_));
}

void Daemon::StartTimers() {
  const std::stop_token stop = stopping_.get_token();
  Every(options_.resync_period, [this, stop, sound = SoundVolumes()]() mutable {
    MarkAll("resyncing", Resync(*parts_, *reconciler_, sound, stop));
  });
  // A burst of work leaves memory that glibc does not give back by itself.
  Every(options_.resync_period, [this] {
    if (has_worked_.exchange(false)) malloc_trim(0);
  });
  const auto probe = [this, stop] { MarkAll("probing mounts", ProbeMounts(*parts_, stop)); };
  timers_.emplace_back(probe);  // A mount may have broken while no daemon ran.
  Every(options_.resync_period, probe);
  Every(options_.verify_period, [this] {
    for (const std::string& driver : DriversWithAttachments(feed_)) {
      attachment_checks_.Mark(driver, driver, OnBackoff::kReset);
    }
  });
  Every(std::max(options_.verify_period / HealthChecks::kSlices, Duration(1)), [this] {
    for (const std::string& driver : health_checks_.Tick(feed_)) {
      volumes_.Mark(std::string(kHealthOf) + driver, driver, OnBackoff::kReset);
    }
  });
  const Duration period = std::clamp<Duration>(options_.resync_period, std::chrono::seconds(1),
                                               std::chrono::minutes(1));
  const auto watchdog = WatchdogPeriod();
  Every(std::min(period, watchdog.value_or(period)), [this, watchdog] {
    if (!KeepApiAnswering() || !watchdog) return;
    ReadGauges();  // It takes the locks that all work shares, so a deadlock ends the signs of life.
    NotifyAlive();
  });
}

// gRPC stops accepting for good once it has run out of descriptors, and anyone can delete a socket.
bool Daemon::KeepApiAnswering() {
  const Call call = {.timeout = std::chrono::seconds(10), .stop = stopping_.get_token()};
  const auto client = ApiClient::Connect(engine_->layout());
  const auto answer = client ? client->ClusterProblem(call) : client.error();
  if (answer || stopping_.stop_requested()) return true;
  Log(LogLevel::kWarning, "the API does not answer, so it gets a new socket: {}",
      answer.error().message);
  // Calls that are under way go on in the earlier server.
  Result<void> started = engine_->root().disk().Unlink(engine_->layout().ApiSocket());
  if (started) started = StartApi();
  if (!started) Log(LogLevel::kError, "{}", Describe(started.error()));
  return false;
}

// Each look that finds nothing doubles the pause, so a storm of mounts cannot make us busy.
void Daemon::FollowMounts(MountMonitor& monitor) {
  constexpr Duration kShortestPause{10};
  constexpr Duration kLongestPause{180};
  const std::stop_token stop = stopping_.get_token();
  for (Duration pause = kShortestPause; !stop.stop_requested(); SystemClock().Sleep(pause, stop)) {
    const TimePoint idle_since = SystemClock().Now();
    monitor.AwaitChange(stop);
    const bool was_quiet = SystemClock().Now() - idle_since > kLongestPause;
    const auto changed = observations_.follower().FindChanged(engine_->parts().mounts);
    for (const VolumeKey& key : changed) Enqueue(key, OnBackoff::kReset);
    pause = was_quiet || !changed.empty() ? kShortestPause : std::min(2 * pause, kLongestPause);
  }
}

RunOutcome Daemon::Work(const std::string& key, std::stop_token stop) {
  if (!key.starts_with(kHealthOf)) return reconciler_->Reconcile(KeyNamed(key), stop);
  MarkAll("checking health",
          health_checks_.AskNextSlice(*parts_, key.substr(kHealthOf.size()), stop));
  return RunOutcome::kDone;
}

void Daemon::Every(Duration period, std::function<void()> task) {
  timers_.emplace_back([period, task = std::move(task), stop = stopping_.get_token()] {
    for (SystemClock().Sleep(period, stop); !stop.stop_requested();
         SystemClock().Sleep(period, stop))
      task();
  });
}

void Daemon::Enqueue(const VolumeKey& key, OnBackoff on_backoff) {
  has_worked_ = true;
  volumes_.Mark(key.str(), key.DriverName(), on_backoff);
}

void Daemon::MarkAll(std::string_view action, const Result<std::vector<VolumeKey>>& keys) {
  if (stopping_.stop_requested()) return;
  if (!keys) return Log(LogLevel::kWarning, "{}: {}", action, keys.error().message);
  for (const VolumeKey& key : *keys) Enqueue(key, OnBackoff::kRespect);
}

std::vector<DriverReport> Daemon::SurveyRegistry(const Call& call) {
  auto reports = SurveyDrivers(engine_->root(), engine_->drivers(), registry_->List(), {}, call);
  std::ranges::move(SurveyFlexDrivers(engine_->flex_drivers(), call), std::back_inserter(reports));
  return reports;
}

Gauges Daemon::ReadGauges() {
  const QueueDepth depth = volumes_.Depth();
  Gauges gauges = {.waiting = depth.waiting, .running = depth.running};
  for (int state = 0; state <= static_cast<int>(ListedState::kPending); ++state) {
    gauges.volumes_by_state[std::string(NameOf(static_cast<ListedState>(state)))] = 0;
  }
  for (const auto& report : feed_.All()) {
    ++gauges.volumes_by_state[std::string(NameOf(report->state))];
    if (!report->problem.empty() || !report->last_error.empty()) ++gauges.troubled_volumes;
  }
  std::set<std::string> names;
  for (const Registration& registration : registry_->List()) names.insert(registration.name);
  gauges.registered_drivers = names.size();
  if (cluster_) gauges.reaches_cluster = cluster_->LinkProblem().empty();
  return gauges;
}

void Daemon::Stop(TimePoint deadline) {
  NotifyStopping();
  stopping_.request_stop();
  // Handlers end with the process, and one could be stuck, so the server is not waited for.
  std::ignore = engine_->root().disk().Unlink(engine_->layout().ApiSocket());
  if (cluster_) cluster_->Stop();
  if (!volumes_.Stop(deadline))
    Log(LogLevel::kWarning, "a step is stuck; its record stays uncertain");
  attachment_checks_.Stop(deadline);
}

}  // namespace csi_shim
