#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "csi/socket_server.h"
#include "library/driver_survey.h"
#include "library/engine.h"
#include "reconcile/reconciler.h"

namespace csi_shim {

// gRPC's blocking API tells of a caller that has left only when it is asked.
inline constexpr Duration kCallerCheckPeriod{1000};

struct ApiSources {
  Engine& engine;
  ReconcileParts parts;
  std::function<void(const VolumeKey&)> enqueue;
  std::function<std::optional<TimePoint>(const VolumeKey&)> next_attempt;
  std::function<std::vector<DriverReport>(const Call&)> drivers;
  std::function<std::string()> cluster_problem;
  // The owners that the daemon speaks for, each with the way to give up its mounts.
  StringMap served_owners;
  std::stop_token stop;  // Ends the calls that wait.
};

// Serves csishim.v1.Shim on the root's socket, with gRPC's health protocol and reflection.
class ApiServer {
 public:
  // `group` may use the socket too.
  static Result<std::unique_ptr<ApiServer>> Start(ApiSources sources, std::optional<gid_t> group);
  ~ApiServer();

 private:
  explicit ApiServer(ApiSources sources);

  ApiSources sources_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Service> health_;
  std::unique_ptr<SocketServer> server_;
};

}  // namespace csi_shim
