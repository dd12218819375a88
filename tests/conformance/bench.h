#pragma once

#include <memory>
#include <string>
#include <vector>

#include "conformance/conformance.h"
#include "conformance/driver/faulty_driver.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// A driver with one quirk in a sandbox, and the options to check it with.
struct Bench {
  // `own_process` leaves starting the driver to the run.
  explicit Bench(std::string_view quirk, bool own_process = false);

  // In place of the quirk's.
  void Serve(Behaviour behaviour);
  conformance::Report Run(const Call& call = {}) const;

  // The words of the command against this driver.
  Words Command(const Words& words) const;

  // Makes the directory volume "old" with a file in it, and has the run use it.
  AbsolutePath UseExistingVolume();
  // Mounts, loop devices, volumes, snapshots and work directories.
  std::vector<std::string> Remains() const;

  Sandbox sandbox;
  conformance::Options options;
  std::unique_ptr<FaultyDriver> driver;
};

std::vector<std::string> IdsWith(conformance::Grade grade, const conformance::Report& report);
// Those that point to no earlier failure.
std::vector<std::string> FirstFailuresOf(const conformance::Report& report);
const conformance::Outcome& OutcomeOf(std::string_view id, const conformance::Report& report);

}  // namespace csi_shim::test
