// Killing the driver that we started, between calls and inside them, and bringing it back.
#pragma once

#include <functional>

#include "conformance/trial.h"

namespace csi_shim::conformance {

// Runs `while_down` in between.
Verdict RestartDriver(Trial& trial, const std::function<Result<void>()>& while_down = {});

// Drops the trial's mounts and the driver's helpers meanwhile. Directories stay, as on a node's
// disk, and so do attachments.
Verdict Reboot(Trial& trial);

// Skipped if the driver has none for this volume.
Verdict KillHelpersOf(Trial& trial, const Subject& volume);

// When in a call the driver dies. One of the two is set.
struct Moment {
  int change = 0;  // As a Tripwire counts them.
  std::chrono::microseconds delay{};

  explicit operator bool() const { return change != 0 || delay.count() != 0; }
};
// Such as "killed at change 2".
std::string Describe(const Moment& moment);

// Sends the call, kills the driver at that moment or else after its reply, and restarts it. Sets
// `was_cut` if the moment came. A call that someone else's process serves is not sent.
Verdict KillInCall(Trial& trial, Rpc rpc, const Subject& subject, const Moment& moment,
                   bool& was_cut);

}  // namespace csi_shim::conformance
