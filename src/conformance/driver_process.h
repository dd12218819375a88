// A driver that the run starts itself. Its output is kept in memory only: it may hold secrets.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "conformance/endpoint.h"
#include "os/child.h"

namespace csi_shim::conformance {

// A shell command, and what it must come to serve. It gets the first as CSI_ENDPOINT.
struct DriverCommand {
  std::string shell;
  std::vector<Endpoint> endpoints;
};

// The process that serves an endpoint need not be the command's child: `podman run` is only a
// client. So that one is signalled too, and its command gets the time to clean up after it.
class DriverProcess {
 public:
  explicit DriverProcess(const std::vector<DriverCommand>& commands);
  // Asks it to end, and kills it if it does not.
  ~DriverProcess();

  // Waits until it listens on every endpoint. Refuses if something else does already.
  Result<void> Start(const Call& call);
  // With SIGKILL. Its sockets stay, as after a real crash.
  void Kill();
  void RemoveDeadSockets() const;

  // Zero unless a command of ours has started it.
  pid_t ServerOf(const Endpoint& endpoint) const;
  void KillServerOf(const Endpoint& endpoint) const;
  // Kills those of the driver's processes that have any of `names` on their command line, such as a
  // volume's FUSE server. Waits for their end, and gives how many there were.
  Result<std::size_t> KillHelpersNaming(const std::set<std::string>& names) const;
  // Holds what all its lives have printed, on both streams.
  std::string OutputFile() const { return fmt::format("/proc/self/fd/{}", output_.get()); }

 private:
  struct Part {
    DriverCommand command;
    std::optional<Child> child;
    bool is_only_a_client = false;
  };
  struct Server {
    pid_t pid = 0;
    UniqueFd handle;  // A pidfd, which no later process of that number answers to.
  };

  Result<void> AwaitListening(Part& part, TimePoint started, const Call& call);
  bool IsDrivers(pid_t pid) const;
  void SignalServers(int signal) const;
  void AwaitEnd(TimePoint deadline) const;

  std::vector<Part> parts_;
  std::map<std::string, Server> servers_;  // By endpoint.
  UniqueFd output_;
  // A helper may leave its parent. It keeps its environment, or else a container's control group.
  std::string mark_;
  std::set<std::string> control_groups_;
};

}  // namespace csi_shim::conformance
