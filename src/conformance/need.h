#pragma once

#include <string>
#include <string_view>

#include "conformance/trial.h"

namespace csi_shim::conformance {

// Something without which a check is skipped.
struct Need {
  std::string_view name;  // For the list of checks.
  std::string_view otherwise;
  bool (*is_met)(const Trial& trial);
};

// The trial's abilities must be known.
namespace needs {

extern const Need kVolume;
extern const Need kOwnVolume;  // One that the check creates.
extern const Need kAttach;
extern const Need kAttachReadOnly;
extern const Need kListedNodes;
extern const Need kStage;
extern const Need kStats;
extern const Need kCondition;
extern const Need kExpansion;
extern const Need kNodeExpansion;
extern const Need kMultiWriter;
extern const Need kMountGroup;
extern const Need kFilesystem;
extern const Need kBlock;
extern const Need kMounts;
extern const Need kWrites;
extern const Need kRisk;  // A faulty driver could destroy the volume's data.
extern const Need kDriverCommand;
extern const Need kByName;

}  // namespace needs
}  // namespace csi_shim::conformance
