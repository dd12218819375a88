// A volume as the daemon's users see it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "mounter/inventory.h"
#include "reconcile/observations.h"

namespace csi_shim {

struct TargetReport {
  std::string path;  // Empty if its record is damaged.
  ListedState state = ListedState::kUncertain;
  bool read_only = false;
  std::string owner;

  friend bool operator==(const TargetReport&, const TargetReport&) = default;
};

struct VolumeReport {
  VolumeKey key;
  std::optional<VolumeId> volume;
  std::string staging_path;
  ListedState state = ListedState::kUncertain;
  std::optional<bool> attached;
  bool in_use = false;
  std::vector<TargetReport> targets;
  std::string problem;     // A damaged record, a sick mount, or what the driver reports.
  std::string last_error;  // Of the daemon's latest attempt.
  // The API leaves these out.
  std::map<std::string, std::string> errors;  // As Observed has them.
  std::string endpoint;
  bool is_diskless = false;  // It is known to be a whole filesystem with no block device.

  // Why the daemon's latest attempt at that target failed. Empty if it did not.
  std::string ErrorAt(const AbsolutePath& target) const;

  friend bool operator==(const VolumeReport&, const VolumeReport&) = default;
};

VolumeReport ReportOf(const VolumeStatus& status, const Observed& observed = {});

// Shows a mount that is asked for, as pending if it has no record yet.
void AddDesired(VolumeStatus& status, const DesiredMount& mount);

// The same for all that the root's files ask for, whether or not a daemon runs.
Result<void> AddAllDesired(const StateRoot& root, std::vector<VolumeStatus>& volumes,
                           const std::optional<VolumeId>& only = std::nullopt);

}  // namespace csi_shim
