#pragma once

namespace csi_shim::cli {

// From now on, running out of memory, threads or descriptors ends the process with a message and
// exit code 4, not with an abort. Every record is written to survive a kill, so that loses nothing.
void ExitOnShortage();

}  // namespace csi_shim::cli
