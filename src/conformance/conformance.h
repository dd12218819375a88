// Checks a CSI driver against the specification, and against what the kernel shows.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/time.h"
#include "conformance/endpoint.h"
#include "conformance/report.h"
#include "csi_shim/volume.h"
#include "model/secrets.h"

namespace csi_shim::conformance {

struct Options {
  Endpoint endpoint;
  std::optional<Endpoint> controller_endpoint;
  std::string driver_name;         // If set, a driver of another name is refused.
  std::string driver_command;      // For the shell. Empty if the driver already runs.
  std::string controller_command;  // The same for a controller that is a process of its own.
  std::optional<AbsolutePath> driver_log;  // Where one that already runs writes its output.
  AbsolutePath work_parent;  // The run makes one directory in it, and removes that again.

  std::optional<std::string> volume;  // An existing one, in place of one for each check.
  bool destructive = false;           // Whether its data may be put at risk.
  std::int64_t bytes = std::int64_t{1} << 30U;
  StringMap parameters;
  StringMap mutable_parameters;
  StringMap snapshot_parameters;
  VolumeOptions volume_options;
  TargetOptions target_options;
  Secrets secrets;
  Secrets controller_secrets;
  std::map<std::string, Secrets> secrets_by_method;  // These take the place of those two.

  // Ids of checks, or names of their groups.
  std::vector<std::string> only;
  std::vector<std::string> skipped;
  std::vector<std::string> waived;
  std::set<std::string> known_failures;  // Ids alone, of which some may be another version's.

  bool is_strict = false;   // Whether a `should` counts as a `must` does.
  bool is_quick = false;    // Whether one access type and filesystem will do.
  std::optional<int> load;  // How many volumes to have at once, with a report on that.
  bool keeps = false;       // Whether a failure's volumes and mounts stay.
  bool reveals = false;     // Whether reports show context values and mount flags.
  std::uint64_t seed = 1;

  // How long at least to watch for a mount that comes after its reverse call.
  Duration late_mount_watch = std::chrono::seconds(1);
  // This run as a shell command with no --only and no secret, for failures to quote.
  std::string command_line;

  std::function<void(const CheckInfo&)> on_start;
  std::function<void(const Outcome&)> on_outcome;

  bool StartsDriver() const { return !driver_command.empty() || !controller_command.empty(); }
};

// The checks that `only` names, or all, in the order in which they run. kUsage for an unknown name.
Result<std::vector<CheckInfo>> ListChecks(const std::vector<std::string>& only = {});

// An error means that no check was run. A request to stop ends the run after its clean-up.
Result<Report> Run(const Options& options, const Call& call);

}  // namespace csi_shim::conformance
