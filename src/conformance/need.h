#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "conformance/trial.h"

namespace csi_shim::conformance {

// Something without which a check is skipped.
struct Need {
  std::string_view name;  // For the list of checks.
  std::string_view otherwise;
  bool (*is_met)(const Trial& trial) = nullptr;  // Null if `name` is a capability.

  // Why a check is skipped, if it is.
  std::optional<std::string> Lack(const Trial& trial) const;
};

// The trial's abilities must be known.
namespace needs {

// As Abilities has it.
constexpr Need Capability(std::string_view name) { return {name}; }

extern const Need kVolume;
extern const Need kOwnVolume;  // One that the check creates.
extern const Need kAttach;
extern const Need kExpansion;
extern const Need kHealth;  // In either form.
extern const Need kTwoVolumes;
extern const Need kMutableParameters;
extern const Need kOutput;
extern const Need kFilesystem;
extern const Need kBlock;
extern const Need kMounts;
extern const Need kWrites;
extern const Need kRisk;  // A faulty driver could destroy the volume's data.
extern const Need kDriverCommand;
extern const Need kByName;

}  // namespace needs
}  // namespace csi_shim::conformance
