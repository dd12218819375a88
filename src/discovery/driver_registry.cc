#include "discovery/driver_registry.h"

#include <algorithm>
#include <tuple>

#include "base/log.h"
#include "discovery/registrar_client.h"
#include "discovery/socket_tree.h"
#include "os/atomic_file.h"
#include "os/child.h"
#include "os/directory_tree.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

constexpr Duration kRegistrarTimeout = std::chrono::seconds(5);

// A socket appears when it is bound, and no event tells when its server starts to listen. That is
// usually a moment later, far sooner than a backoff would look again.
Result<void> AwaitListening(const SocketFile& socket, const Call& call) {
  const auto file = PeekAt(socket.path());
  const auto age = [&] {
    return std::chrono::abs(std::chrono::system_clock::now().time_since_epoch() - file->modified);
  };
  while (true) {
    Result<void> listening = socket.CheckListening();
    if (listening || !file || age() > std::chrono::seconds(1) || call.stop.stop_requested()) {
      return listening;
    }
    const TimePoint now = std::chrono::steady_clock::now();
    WaitUntilReadable({}, now + std::chrono::milliseconds(1) + age() / 8, call.stop);
  }
}

}  // namespace

// One socket file. Another at the same path is another Plugin.
struct DriverRegistry::Plugin {
  AbsolutePath path;
  SocketFile socket;
  std::uint64_t arrival;
  std::stop_source gone;

  // Guarded by mutex_, and changed by Look alone.
  std::optional<Registration> registration;
  std::shared_ptr<const AbsolutePath> watched_endpoint;

  // Look's own.
  std::optional<SocketFile> validated_endpoint;
  bool knows_it_is_registered = false;
  std::string last_problem;
};

DriverRegistry::DriverRegistry(DriverRegistryOptions options)
    : options_(std::move(options)),
      queue_([this](const std::string& key,
                    std::stop_token stop) { return Look(*AbsolutePath::Parse(key), stop); },
             {.scheduling = {.backoff = options_.backoff}}),
      watcher_(options_.directory, options_.resync_period,
               std::bind_front(&DriverRegistry::Scan, this)) {}

// The watcher is destroyed first, and a look that is under way uses it.
DriverRegistry::~DriverRegistry() { queue_.Stop(TimePoint::max()); }

std::vector<Registration> DriverRegistry::Find(std::string_view name) {
  return Live([&](const Registration& registration) { return registration.name == name; });
}

std::vector<Registration> DriverRegistry::List() {
  return Live([](const Registration&) { return true; });
}

std::vector<Registration> DriverRegistry::Live(
    const std::function<bool(const Registration&)>& is_wanted) {
  std::vector<std::pair<Registration, std::shared_ptr<Plugin>>> candidates;
  {
    const MutexLock lock(mutex_);
    for (const auto& [path, plugin] : plugins_) {
      if (plugin->registration && is_wanted(*plugin->registration)) {
        candidates.emplace_back(*plugin->registration, plugin);
      }
    }
  }
  std::ranges::sort(candidates, [](const auto& a, const auto& b) {
    return std::tie(a.first.name, b.second->arrival) < std::tie(b.first.name, a.second->arrival);
  });
  std::vector<Registration> live;
  for (auto& [registration, plugin] : candidates) {
    // A process that is killed leaves its socket, and causes no event.
    if (plugin->socket.CheckListening()) {
      live.push_back(std::move(registration));
    } else {
      MarkForLook(plugin->path, OnBackoff::kRespect);
    }
  }
  return live;
}

bool DriverRegistry::AwaitFirstScan(const Call& call) {
  MutexLock lock(mutex_);
  return tried_.wait_until(lock, call.stop, DeadlineOf(call),
                           [&]() CSI_REQUIRES(mutex_) { return untried_ && untried_->empty(); });
}

Result<void> DriverRegistry::Scan(const DirectoryChanges& changes) {
  Result<void> outcome;
  if (changes.rescan) outcome = MakeDirectories(SystemDisk(), options_.directory, 0750);
  std::vector<FoundSocket> sockets = CSI_TRY(FindSockets(options_.directory));
  std::ranges::reverse(sockets);

  const Plugins before = [&] {
    const MutexLock lock(mutex_);
    return plugins_;
  }();
  Plugins found;
  for (const FoundSocket& entry : sockets) {
    if (!AbsolutePath::Parse(entry.path.str())) continue;  // Too deep to be a key.
    const auto known = before.find(entry.path);
    if (known != before.end() && known->second->socket.path() == entry.target &&
        known->second->socket.IsCurrent()) {
      found.insert(*known);
    } else if (auto socket = SocketFile::Open(entry.target)) {
      found[entry.path] =
          std::make_shared<Plugin>(Plugin{entry.path, *std::move(socket), ++sockets_seen_});
    } else if (socket.error().os_error != ENOENT) {
      outcome = socket.error();
    }
  }
  Replace(found, changes);
  return outcome;
}

void DriverRegistry::Replace(const Plugins& found, const DirectoryChanges& changes) {
  std::vector<Registration> lost;
  MutexLock lock(mutex_);
  const Plugins before = std::exchange(plugins_, found);
  const auto is_in = [](const Plugins& plugins, const std::shared_ptr<Plugin>& plugin) {
    return plugins.contains(plugin->path) && plugins.at(plugin->path) == plugin;
  };
  for (const auto& [path, plugin] : before) {
    if (is_in(found, plugin)) continue;
    plugin->gone.request_stop();
    if (plugin->registration) lost.push_back(*plugin->registration);
    MarkForLook(path, OnBackoff::kReset);  // Ends its retries.
  }
  const bool is_first = !untried_;
  if (is_first) untried_.emplace();
  for (const auto& [path, plugin] : found) {
    if (is_first) untried_->insert(path);
    if (!is_in(before, plugin) ||
        (plugin->watched_endpoint && changes.paths.contains(*plugin->watched_endpoint))) {
      MarkForLook(path, OnBackoff::kReset);
    } else if (changes.rescan) {
      MarkForLook(path, OnBackoff::kRespect);
    }
  }
  tried_.notify_all();
  lock.unlock();

  for (const Registration& registration : lost) {
    Log(LogLevel::kInfo, "{} is no longer registered by {}", registration.name,
        registration.socket);
    options_.on_change(registration.name);
  }
}

// Each path is a group of its own, so that no number of hung registrars delays another.
void DriverRegistry::MarkForLook(const AbsolutePath& path, OnBackoff on_backoff) {
  queue_.Mark(path.str(), path.str(), on_backoff);
}

RunOutcome DriverRegistry::Look(const AbsolutePath& path, std::stop_token stop) {
  MutexLock lock(mutex_);
  Result<void> outcome;
  if (const auto found = plugins_.find(path); found != plugins_.end()) {
    const std::shared_ptr<Plugin> plugin = found->second;
    lock.unlock();
    const std::stop_callback cancel(stop, [&] { plugin->gone.request_stop(); });
    outcome = Handshake(*plugin, {.timeout = kRegistrarTimeout, .stop = plugin->gone.get_token()});
    const std::string problem = outcome ? "" : Describe(outcome.error());
    const bool is_news = std::exchange(plugin->last_problem, problem) != problem;
    if (!outcome && !plugin->gone.stop_requested()) {
      Log(is_news ? LogLevel::kWarning : LogLevel::kDebug, "registering {}: {}", path, problem);
    }
    lock.lock();
  }
  if (untried_->erase(path) > 0) tried_.notify_all();
  return outcome ? RunOutcome::kDone : RunOutcome::kFailed;
}

Result<void> DriverRegistry::Handshake(Plugin& plugin, const Call& call) {
  if (auto listening = plugin.registration ? plugin.socket.CheckListening()
                                           : AwaitListening(plugin.socket, call);
      !listening) {
    Publish(plugin, std::nullopt);
    plugin.knows_it_is_registered = false;
    return listening;
  }
  // A registrar does not notice when its driver alone is restarted.
  if (plugin.registration &&
      !(plugin.validated_endpoint && plugin.validated_endpoint->IsCurrent())) {
    Publish(plugin, CSI_TRY(Validate(plugin, *plugin.registration, call)));
  }
  if (plugin.knows_it_is_registered) return {};

  const RegistrarClient registrar(plugin.socket);
  if (!plugin.registration) {
    auto verdict = RegistrationOf(CSI_TRY(registrar.GetInfo(call)), plugin.path);
    if (verdict) verdict = Validate(plugin, *verdict, call);
    if (!verdict) {
      if (verdict.error().code != ErrorCode::kRetry) (void)registrar.Notify(verdict.error(), call);
      return verdict.error();
    }
    Publish(plugin, *verdict);
  }
  CSI_TRY(registrar.Notify({}, call));
  plugin.knows_it_is_registered = true;
  return {};
}

Result<Registration> DriverRegistry::Validate(Plugin& plugin, const Registration& registration,
                                              const Call& call) {
  if (!plugin.watched_endpoint || *plugin.watched_endpoint != registration.endpoint) {
    auto watch = watcher_.AlsoWatch(registration.endpoint);
    const MutexLock lock(mutex_);
    plugin.watched_endpoint = std::move(watch);
  }
  // Opened first, so that a socket which replaces it meanwhile is validated in its turn.
  SocketFile endpoint = CSI_TRY(SocketFile::Open(registration.endpoint));
  CSI_TRY(AwaitListening(endpoint, call));
  CSI_TRY(
      options_.validate(registration, {.timeout = options_.validate_timeout, .stop = call.stop}));
  plugin.validated_endpoint = std::move(endpoint);
  return registration;
}

void DriverRegistry::Publish(Plugin& plugin, const std::optional<Registration>& registration) {
  MutexLock lock(mutex_);
  if (plugin.gone.stop_requested()) return;
  const std::optional<Registration> before = std::exchange(plugin.registration, registration);
  lock.unlock();
  if (registration) {
    Log(LogLevel::kInfo, "registered {} at {}", registration->name, registration->endpoint);
    options_.on_change(registration->name);
  } else if (before) {
    Log(LogLevel::kInfo, "{} is no longer registered by {}", before->name, before->socket);
    options_.on_change(before->name);
  }
}

}  // namespace csi_shim
