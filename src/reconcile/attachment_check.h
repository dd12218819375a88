#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "reconcile/reconciler.h"

namespace csi_shim {

// The drivers that have volumes recorded as attached.
std::vector<std::string> DriversWithAttachments(const ChangeFeed& feed);

// Asks one driver, once, whether those volumes still are. It holds no lock and changes no record:
// it notes the verdicts, and gives the keys that need a Reconcile. An error, or a volume that the
// answer leaves out, proves nothing.
Result<std::vector<VolumeKey>> CheckAttachments(const ReconcileParts& parts,
                                                const std::string& driver, std::stop_token stop);

}  // namespace csi_shim
