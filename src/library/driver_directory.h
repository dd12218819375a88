#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/mutex.h"
#include "base/shared_fetch.h"
#include "csi/plugin.h"
#include "discovery/registration_scan.h"
#include "library/cluster_hooks.h"
#include "store/state_root.h"

namespace csi_shim {

// What records call the built-in driver when this process hosts it.
inline constexpr std::string_view kHostedEndpoint = "builtin";

struct DirectoryOptions {
  OnAborted on_aborted = OnAborted::kWait;
  // Normalized endpoints by driver name, for operations that ask for none.
  std::map<std::string, Endpoints> configured;
  // Gives a channel to the built-in driver, in a program that hosts it.
  std::function<std::shared_ptr<grpc::Channel>()> host_loop_driver;
  // The live registrations of a name, newest first. Unset, the registration sockets are asked.
  std::function<std::vector<Registration>(const std::string& name)> registered;
  ClusterHooks cluster;
};

// Finds drivers by name, and keeps one channel open to each socket. Thread-safe.
class DriverDirectory final : public DriverSource {
 public:
  DriverDirectory(const StateRoot& root, DirectoryOptions options)
      : root_(root), options_(std::move(options)) {}

  Result<std::shared_ptr<Driver>> FindDriver(const DriverQuery& query, const Call& call) override;
  Result<std::shared_ptr<Attacher>> FindAttacher(const DriverQuery& query,
                                                 const Call& call) override;
  Result<std::shared_ptr<Provisioner>> FindProvisioner(const DriverQuery& query,
                                                       const Call& call) override;

  // Whoever answers at a normalized endpoint.
  Result<CsiPlugin> Connect(const std::string& endpoint, const Call& call);
  // The node plugin of that name: at the endpoint asked for, else by its registration, the endpoint
  // last used, or plugins/*/csi.sock.
  Result<CsiPlugin> FindPlugin(const DriverQuery& query, const Call& call);

  const ClusterHooks& cluster() const { return options_.cluster; }
  bool hosts_loop_driver() const { return static_cast<bool>(options_.host_loop_driver); }
  // The endpoints of the sockets plugins/*/csi.sock.
  std::vector<std::string> ConventionalEndpoints() const;

 private:
  Endpoints ConfiguredFor(const std::string& name) const;
  // Empty when the node's socket serves the controller too.
  std::string ControllerEndpointOf(const DriverQuery& query) const;
  Result<CsiPlugin> ConnectTo(const std::string& name, const std::string& endpoint,
                              const Call& call);
  std::optional<CsiPlugin> FindRegistered(const std::string& name, const Call& call);
  Result<CsiPlugin> Search(const DriverQuery& query, const Call& call);

  const StateRoot& root_;
  DirectoryOptions options_;

  Mutex mutex_;
  // An entry is shared, so that connecting holds up no other socket.
  std::map<std::string, std::shared_ptr<SharedFetch<CsiPlugin>>> by_endpoint_
      CSI_GUARDED_BY(mutex_);
  std::map<std::string, CsiPlugin> found_by_scan_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
