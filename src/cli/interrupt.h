#pragma once

#include <stop_token>

namespace csi_shim::cli {

// Stopped by the first SIGINT or SIGTERM. A second one ends the process at once, which the records
// are made to survive. Call it before starting any thread.
std::stop_token StopOnInterrupt();

// Blocks until `stop` is requested.
void WaitForStop(std::stop_token stop);

}  // namespace csi_shim::cli
