#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "conformance/conformance.h"
#include "conformance/driver_process.h"
#include "conformance/driver_socket.h"
#include "conformance/footprint.h"
#include "conformance/patience.h"
#include "conformance/residue.h"
#include "conformance/verdict.h"
#include "kernel_view/kernel.h"
#include "model/redaction.h"
#include "os/kernel_mounts.h"
#include "os/system_host.h"

namespace csi_shim::conformance {

// What the driver says that it can do.
struct Abilities {
  // Such as "CLONE_VOLUME", and again as "the controller's CLONE_VOLUME" or "the node's ...".
  std::set<std::string, std::less<>> capabilities;
  NodeInfo this_node;

  bool Has(std::string_view capability) const { return capabilities.contains(capability); }
  bool HasTopology() const { return Has("VOLUME_ACCESSIBILITY_CONSTRAINTS"); }
};

// Sensitive values that must not come back from the driver.
struct Bait {
  std::string value;                          // One of our own making.
  std::map<std::string, Redactor> detectors;  // By what to call each value that they know.

  struct Leak {
    std::string name;
    std::string seen;
    std::string check;
  };
  std::optional<Leak> first_in_error;

  // The name of a value that is in `text`.
  std::optional<std::string> FindIn(std::string_view text) const;
};

// All that the checks of one run share.
struct Session {
  Session(const Options& run_options, const Call& call);

  DriverSocket& SocketFor(Rpc rpc);
  // Whether the check that is about the step which went wrong has failed in the same way.
  bool IsKnown(const Verdict& verdict) const;
  // With no secrets, on one line.
  std::string Clean(std::string_view text) const;
  // A driver's text, fit to print: no secrets, one line, and not too long.
  std::string Show(std::string_view text) const;
  // The same for the end of what a driver that we started has printed, as a clause. Or empty.
  std::string LastWords() const;
  // All that the driver has printed, secrets and all. Empty if we cannot see that.
  std::string Output(std::uint64_t from = 0) const;
  std::uint64_t OutputSize() const;
  // The `csi-shim call` that sends the same request.
  std::string CallCommand(Rpc rpc, Subject subject) const;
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
  Bait setting;  // The user's secrets that are no credentials, such as a region.

  std::unique_ptr<DriverProcess> process;  // Null unless we started the driver.
  DriverSocket node;
  std::optional<DriverSocket> controller;
  std::optional<Abilities> abilities;
  std::string driver;  // Its name and version.
  bool waited_until_ready = false;
  VolumeKind kind;  // Of the volumes that the next trial makes.
  bool is_first_kind = true;

  // What the driver has turned out to take, and to keep.
  bool takes_claim_names = true;
  bool takes_odd_sizes = true;
  bool keeps_attributes = true;

  int writes = 0;
  std::set<std::string, std::less<>> to_come;  // The checks of this run that have yet to start.
  std::map<std::string, std::string> first_to_expect;  // The check that first failed each rule.
  std::set<std::string> passed;
  std::set<std::string> not_undone;  // The checks whose volumes are kept, or could not be removed.
  std::vector<std::pair<std::string, Footprint::Traces>> traces;
  std::uint64_t last_old_disk = NewestDiskSequence();
  std::optional<LoadReport> load;

  std::map<std::string, int, std::less<>> failed;  // Checks, with the status code that was wrong.
  std::vector<std::string> leftovers;
  std::set<std::string> warnings;
  std::set<std::string> scratch_files;  // Written on the volume that the user named.
  std::string spare_volume;             // Why no more checks may use that volume.
  std::string cut_short;                // Why the first check that should have run did not.
  std::string broke_driver;             // The check after which the driver has not started again.
  std::string driver_lost;              // Why no more calls can be made.

 private:
  std::string OutputFile() const;
};

}  // namespace csi_shim::conformance
