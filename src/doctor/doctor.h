// Explains what is wrong with a root's volumes, and mends what can be proved safe to mend.
#pragma once

#include <string>
#include <vector>

#include "doctor/finding.h"
#include "mounter/parts.h"

namespace csi_shim::doctor {

struct Diagnosis {
  Findings findings;  // The gravest first.
  std::size_t volumes = 0;

  bool HasFault() const;
};

// Takes no lock and writes nothing. A mount or a driver has a few seconds to answer, and all are
// asked side by side. `endpoints` are where else a driver may be.
Result<Diagnosis> Examine(const MounterParts& parts, const Endpoints& endpoints, const Call& call);

struct RepairStep {
  AbsolutePath path;
  std::string action;    // Such as "remove the empty directory".
  std::string obstacle;  // Why it was left undone. Empty if it was done, or in a dry run would be.
};

// Rebuilds lost staging records and removes empty directories, each under its lock. It unmounts
// nothing, calls no driver, and neither deletes nor moves a file.
Result<std::vector<RepairStep>> Repair(const MounterParts& parts, const Operation& operation);

}  // namespace csi_shim::doctor
