#pragma once

#include <sys/types.h>

#include "base/path.h"
#include "base/time.h"

namespace csi_shim {

// Gives every file at and under `mount_point` to `group`, with kubelet's permission bits. Follows
// no symlink and crosses no mount. The root is changed last, so a root that matches means that an
// earlier walk ended, and nothing is done. `call.timeout` limits a stall, not the whole walk.
// An entry that refuses for good is passed over, and the answer says so. Otherwise it is empty.
Result<std::string> GiveTreeToGroup(const AbsolutePath& mount_point, gid_t group, const Call& call);

}  // namespace csi_shim
