// The design's promises, judged from what is true on a SimMachine. Each check throws BrokenPromise.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "simulated/sim_machine.h"

namespace csi_shim::test {

// Its message starts with "promise N: ".
class BrokenPromise : public std::runtime_error {
 public:
  BrokenPromise(int number, std::string_view how);
};

// What a test writes over a vol_data.json, so that the checks do not blame the mounter.
inline constexpr std::string_view kDamagedRecord = "{\"driverNa";

// Whether this call may be sent now. For SimDriver::on_call.
void CheckCall(SimMachine& machine, const SimCall& call);

// Whatever the driver has done or is doing has a durable record. True at every instant.
void CheckRecords(SimMachine& machine);

// Whatever is in use is reported so, to a process that has just started.
void CheckReport(SimMachine& machine);

// Every mount, attachment and record. Empty after a whole teardown.
std::vector<std::string> LeftoversOf(const SimMachine& machine);

}  // namespace csi_shim::test
