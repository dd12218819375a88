// What a caller does in several calls, to a volume that is in use.
#pragma once

#include <functional>

#include "conformance/trial.h"

namespace csi_shim::conformance {

// Takes the volume down as far as the reverse step `deepest`, runs `work`, and brings back every
// target that it had.
Verdict WhileDown(Trial& trial, Subject& volume, Rpc deepest, const std::function<Verdict()>& work);

// Grows the volume to `user.bytes`, as kubelet and its resizer would. `user` is a live target. It
// is skipped if the driver can grow the filesystem neither in use nor at a new stage.
Verdict Expand(Trial& trial, Subject& user, bool offline);

// The reply must name the content source.
Verdict CreateCopy(Trial& trial, Subject& copy);

// A FUSE server may die with the driver that started it. A node then has to mount the volume anew.
Verdict RemountWhatDied(Trial& trial);

}  // namespace csi_shim::conformance
