// A volume as the daemon's users see it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "mounter/inventory.h"

namespace csi_shim {

struct TargetReport {
  std::string path;  // Empty if its record is damaged.
  TargetSummary state = TargetSummary::kUncertain;
  bool read_only = false;
  std::string owner;

  friend bool operator==(const TargetReport&, const TargetReport&) = default;
};

struct VolumeReport {
  VolumeKey key;
  std::optional<VolumeId> volume;
  std::string staging_path;
  VolumeSummary state = VolumeSummary::kUncertain;
  std::optional<bool> attached;
  bool in_use = false;
  std::vector<TargetReport> targets;
  std::string problem;     // A damaged record, or a mount that is lost, broken or hung.
  std::string last_error;  // Of the daemon's latest attempt.

  friend bool operator==(const VolumeReport&, const VolumeReport&) = default;
};

VolumeReport ReportOf(const VolumeStatus& status);

// Shows a mount that is asked for, as pending if it has no record yet.
void AddWanted(VolumeStatus& status, const WantedMount& mount);

// The same for all that the root's files ask for, whether or not a daemon runs.
Result<void> AddAllWanted(const StateRoot& root, std::vector<VolumeStatus>& volumes);

}  // namespace csi_shim
