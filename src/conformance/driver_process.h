#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/time.h"
#include "os/child.h"

namespace csi_shim::conformance {

// A driver that the run starts itself. Its output is kept in memory only: it may hold secrets.
class DriverProcess {
 public:
  // The first socket is given to the command as CSI_ENDPOINT.
  DriverProcess(std::string command, std::vector<AbsolutePath> sockets)
      : command_(std::move(command)), sockets_(std::move(sockets)) {}
  // Asks it to end, and kills it if it does not.
  ~DriverProcess();

  // Waits until it listens on every socket. Refuses if something else does already.
  Result<void> Start(const Call& call);
  // SIGKILL to its process group. Its sockets stay, as after a real crash.
  void Kill();
  void RemoveDeadSockets() const;

  // Holds what all its lives have printed, on both streams.
  std::string OutputFile() const { return fmt::format("/proc/self/fd/{}", output_.get()); }

 private:
  bool AnyListens() const;

  std::string command_;
  std::vector<AbsolutePath> sockets_;
  UniqueFd output_;
  std::optional<Child> child_;
};

}  // namespace csi_shim::conformance
