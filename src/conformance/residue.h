// What a driver has on the machine, found by the names of our volumes and paths.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "conformance/footprint.h"
#include "conformance/report.h"

namespace csi_shim::conformance {

bool Mentions(std::string_view text, const std::set<std::string>& names);

// Every disk that appears from now on has a higher diskseq.
std::uint64_t NewestDiskSequence();

// The machine as it is now, to ask what is left of many trials.
class Census {
 public:
  // `server` is the driver's process, or 0.
  Census(const MountTable& mounts, pid_t server, std::uint64_t last_old_disk);

  // Each gives one thing that is left, as a clause, or nothing.
  std::optional<std::string> FindMountDeviceOrProcess(const Footprint::Traces& traces) const;
  std::optional<std::string> FindFile(const Footprint::Traces& traces) const;

 private:
  pid_t server_;
  std::uint64_t last_old_disk_;
  std::vector<std::pair<std::string, std::string>>
      things_;  // A description, and the text to search.
};

// Unset if that process cannot be looked at.
std::optional<ProcessUsage> UsageOf(pid_t pid);

}  // namespace csi_shim::conformance
