// Warnings for input that is valid and does nothing, and was probably meant otherwise. A command
// that can be repeated safely must still succeed on it.
#pragma once

#include <string>

#include "cli/invocation.h"

namespace csi_shim::cli {

// A mistyped --root looks just like a node with no volumes.
void WarnOfMissingRoot(Invocation& invocation);
// For a command whose "nothing" someone will act on: refuses that, and a root that is covered.
Result<void> CheckRootIsSeen(Invocation& invocation);

// For an `operand` that named nothing to undo: it may be a volume where a target belongs, or the
// reverse.
void WarnOfVolumeAsTarget(Invocation& invocation, const std::string& operand);
void WarnOfTargetAsVolume(Invocation& invocation, const std::string& operand);

// Under `unshare --mount`, what is mounted on `path` ends with the command.
void WarnOfPrivateNamespace(Invocation& invocation, const AbsolutePath& path);

}  // namespace csi_shim::cli
