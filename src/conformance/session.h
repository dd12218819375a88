#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "conformance/conformance.h"
#include "conformance/driver_process.h"
#include "conformance/driver_socket.h"
#include "conformance/patience.h"
#include "mounts/kernel.h"
#include "os/kernel_mounts.h"
#include "os/system_host.h"
#include "volume/redaction.h"

namespace csi_shim::conformance {

// What the driver says that it can do.
struct Abilities {
  DriverTraits node;
  bool reports_condition = false;
  bool creates = false;
  bool attaches = false;
  bool attaches_read_only = false;
  bool lists_nodes = false;
  bool expands_storage = false;
  bool expands_offline_only = false;
  bool has_topology = false;
  NodeInfo this_node;
};

// A sensitive value that must not come back from the driver.
struct Bait {
  std::string value;
  Redactor detector;           // Knows `value`, and those of the user's of the same kind.
  std::string first_in_error;  // The call that first repeated one.

  bool IsIn(std::string_view text) const { return detector.Redact(text) != text; }
};

// All that the checks of one run share.
struct Session {
  Session(const Options& run_options, const Call& call);

  DriverSocket& SocketFor(Rpc rpc);
  // A driver's text, fit to print: no secrets, one line, and not too long.
  std::string Show(std::string_view text) const;
  // The same for the end of what a driver that we started has printed, as a clause. Or empty.
  std::string LastWords() const;
  // Kills the driver that we started, and starts it again.
  Result<void> RestartDriver(const Call& call);

  // The one directory on a volume in which checks write.
  std::string scratch_name() const { return "csi-shim-conformance-" + token; }

  Kernel kernel() const { return {mounts, host}; }

  const Options& options;
  std::stop_token stop;
  std::string token;  // Random, so that no two runs share a name.
  AbsolutePath work_directory;
  KernelMounts mounts;
  SystemHost host;
  Patience patience;
  Redactor redactor;
  Bait secret;
  Bait mount_flag;

  std::unique_ptr<DriverProcess> process;  // Null unless we started the driver.
  DriverSocket node;
  std::optional<DriverSocket> controller;
  std::optional<Abilities> abilities;
  std::string driver;  // Its name and version.
  bool waited_until_ready = false;

  std::set<std::string, std::less<>> faulted;  // Checks that failed, or met another's fault.
  std::set<std::string> scratch_files;         // Written on the volume that the user named.
  std::string spare_volume;                    // Why no more checks may use that volume.
  std::string driver_lost;                     // Why no more calls can be made.
};

}  // namespace csi_shim::conformance
