#include "library/driver_directory.h"

#include <algorithm>
#include <set>

#include "library/user_input.h"
#include "model/cluster_marks.h"
#include "os/unix_socket.h"
#include "store/last_endpoints.h"

namespace csi_shim {
namespace {

// For a socket that is probably some other driver's.
constexpr Duration kGuessTimeout = std::chrono::seconds(2);

bool IsLeftToCluster(const DriverQuery& query) {
  return query.asked.controller == kClusterEndpoint ||
         query.recorded.controller == kClusterEndpoint;
}

}  // namespace

Endpoints DriverDirectory::ConfiguredFor(const std::string& name) const {
  const auto found = options_.configured.find(name);
  return found == options_.configured.end() ? Endpoints() : found->second;
}

std::string DriverDirectory::ControllerEndpointOf(const DriverQuery& query) const {
  if (!query.asked.controller.empty()) return query.asked.controller;
  const std::string configured = ConfiguredFor(query.name).controller;
  return configured.empty() ? query.recorded.controller : configured;
}

Result<CsiPlugin> DriverDirectory::Connect(const std::string& endpoint, const Call& call) {
  MutexLock lock(mutex_);
  auto& entry = by_endpoint_[endpoint];
  if (!entry) entry = std::make_shared<SharedFetch<CsiPlugin>>();
  const auto connection = entry;
  lock.unlock();

  const auto connect = [&]() -> Result<CsiPlugin> {
    if (endpoint != kHostedEndpoint) {
      const AbsolutePath socket = CSI_TRY(SocketOfEndpoint(endpoint));
      return CsiPlugin::Connect(socket, options_.on_aborted, call);
    }
    if (!hosts_loop_driver()) {
      return Retry("this program does not host the built-in driver")
          .WithHint("run csi-shim's loop-driver, and name its socket", {.option = "endpoint"});
    }
    return CsiPlugin::Adopt(options_.host_loop_driver(), endpoint, options_.on_aborted, call);
  };
  auto plugin =
      connection->Get(call, connect, [](const CsiPlugin& kept) { return kept.IsUsable(); });
  if (!plugin) {
    lock.lock();
    by_endpoint_.erase(endpoint);
  }
  return plugin;
}

Result<CsiPlugin> DriverDirectory::ConnectTo(const std::string& name, const std::string& endpoint,
                                             const Call& call) {
  CsiPlugin plugin = CSI_TRY(Connect(endpoint, call));
  if (plugin.name() == name) return plugin;
  return Refused("the driver at {} is {}, not {}", endpoint, plugin.name(), name)
      .WithHint("name the right socket", {.option = "endpoint"});
}

std::optional<CsiPlugin> DriverDirectory::FindRegistered(const std::string& name,
                                                         const Call& call) {
  MutexLock lock(mutex_);
  if (const auto known = found_by_scan_.find(name); known != found_by_scan_.end()) {
    if (known->second.IsUsable()) return known->second;
    found_by_scan_.erase(known);
  }
  lock.unlock();
  const auto registrations = options_.registered
                                 ? options_.registered(name)
                                 : ScanRegistrations(root_.layout().Registrations(), call);
  for (const Registration& registration : registrations) {
    if (registration.name != name) continue;
    const auto plugin = ConnectTo(name, "unix://" + registration.endpoint.str(), call);
    if (!plugin) continue;
    lock.lock();
    if (!options_.registered) found_by_scan_.insert_or_assign(name, *plugin);
    return *plugin;
  }
  return std::nullopt;
}

std::vector<std::string> DriverDirectory::ConventionalEndpoints() const {
  const AbsolutePath plugins = root_.layout().Plugins();
  std::vector<std::string> endpoints;
  const auto names = root_.disk().List(plugins);
  if (!names) return endpoints;
  for (const std::string& name : *names) {
    const AbsolutePath socket = plugins / name / "csi.sock";
    const auto kind = root_.disk().KindOf(socket);
    if (kind && *kind != FileKind::kMissing) endpoints.push_back("unix://" + socket.str());
  }
  return endpoints;
}

Result<CsiPlugin> DriverDirectory::Search(const DriverQuery& query, const Call& call) {
  if (auto registered = FindRegistered(query.name, call)) return *registered;
  std::optional<Error> first_error;
  std::set<std::string> tried = {""};
  const auto attempt = [&](const std::string& endpoint, const Call& limit, bool is_remembered) {
    std::optional<CsiPlugin> found;
    if (!tried.insert(endpoint).second) return found;
    const auto plugin = ConnectTo(query.name, endpoint, limit);
    if (plugin) found = *plugin;
    if (!plugin && is_remembered && !first_error) first_error = plugin.error();
    return found;
  };
  if (auto plugin = attempt(query.recorded.node, call, true)) return *plugin;
  if (auto plugin = attempt(ReadLastEndpoints(root_)[query.name], call, true)) return *plugin;
  std::vector<std::string> guesses = ConventionalEndpoints();
  // Most drivers keep their socket under their own name, which spares asking the others.
  std::ranges::stable_partition(guesses, [&](const std::string& endpoint) {
    return endpoint.ends_with(fmt::format("/{}/csi.sock", query.name));
  });
  for (const std::string& endpoint : guesses) {
    if (auto plugin = attempt(endpoint, AtMost(call, kGuessTimeout), false)) return *plugin;
  }
  if (first_error) return *first_error;
  return Retry("no driver named {} is registered or listening under {}", query.name,
               root_.layout().root())
      .WithHint("start the driver, or name its socket", {.option = "endpoint"});
}

Result<CsiPlugin> DriverDirectory::FindPlugin(const DriverQuery& query, const Call& call) {
  const std::string named =
      query.asked.node.empty() ? ConfiguredFor(query.name).node : query.asked.node;
  if (!named.empty()) return ConnectTo(query.name, named, call);
  // Another instance of the built-in driver can have other volumes, so a volume stays with its own.
  const bool is_hosted = query.recorded.node.empty() || query.recorded.node == kHostedEndpoint;
  if (query.name != kLoopDriverName || !is_hosted || !hosts_loop_driver())
    return Search(query, call);
  // Kubelet cannot have reached the copy that we host.
  if (query.is_kubelets) {
    auto served = Search(query, call);
    if (served || AcceptsConnections(root_.layout().KubeletSocket())) return served;
  }
  return Connect(std::string(kHostedEndpoint), call);
}

Result<std::shared_ptr<Driver>> DriverDirectory::FindDriver(const DriverQuery& query,
                                                            const Call& call) {
  return CSI_TRY(FindPlugin(query, call)).AsDriver(call);
}

Result<std::shared_ptr<Attacher>> DriverDirectory::FindAttacher(const DriverQuery& query,
                                                                const Call& call) {
  if (IsLeftToCluster(query)) return options_.cluster.attacher();
  const std::string separate = ControllerEndpointOf(query);
  const auto node = FindPlugin(query, call);
  if (separate.empty()) return node ? node->AsAttacher(*node, call) : node.error();
  const CsiPlugin controller = CSI_TRY(ConnectTo(query.name, separate, call));
  // A detach has its node id on record, so it works without the node's socket. An attach has
  // already found that.
  return controller.AsAttacher(node ? *node : controller, call);
}

Result<std::shared_ptr<Provisioner>> DriverDirectory::FindProvisioner(const DriverQuery& query,
                                                                      const Call& call) {
  if (IsLeftToCluster(query)) return Refused("a Kubernetes cluster manages its storage");
  const std::string separate = ControllerEndpointOf(query);
  return CSI_TRY(separate.empty() ? FindPlugin(query, call) : ConnectTo(query.name, separate, call))
      .AsProvisioner(call);
}

}  // namespace csi_shim
