// Explains what is wrong with a root's volumes, and mends what can be proved safe to mend.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "doctor/clues.h"
#include "doctor/finding.h"
#include "library/engine.h"

namespace csi_shim::doctor {

// One user of a volume, or the volume alone if it has none.
struct VolumeUse {
  VolumeId volume;
  std::string pv_name;
  std::string claim;
  std::string device;  // As the kernel names it, such as "nvme1n1". Empty if it has none.
  std::optional<Pod> pod;
};

struct Diagnosis {
  Findings findings;  // The gravest first. Their fixes need the engine.
  std::size_t volumes = 0;
  std::vector<VolumeUse> uses;
  bool kubelet_runs = false;
  // Those that have a record or a mount here, and whether they are mounted.
  std::map<std::string, bool> persistent_volumes;
  std::string verdict;  // Of NarrowTo, when it leaves no finding.

  bool HasFault() const;
};

// Takes no lock and writes nothing. A mount or a driver has a few seconds to answer, and all are
// asked side by side. What is merely under way is left out.
Result<Diagnosis> Examine(Engine& engine, const Clues& clues, const Call& call);

struct RepairStep {
  AbsolutePath path;
  std::string action;    // Such as "remove the empty directory".
  std::string obstacle;  // Why it was left undone. Empty if it was done, or in a dry run would be.
};

// Rebuilds lost staging records and removes empty directories, each under its lock. It unmounts
// nothing, calls no driver, and neither deletes nor moves a file.
Result<std::vector<RepairStep>> Repair(Engine& engine, const Clues& clues,
                                       const Operation& operation);

}  // namespace csi_shim::doctor
