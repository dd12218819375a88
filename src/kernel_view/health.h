// Whether a mount works.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernel_view/identity.h"

namespace csi_shim {

struct MountHealth {
  MountState state = MountState::kMounted;  // Or kBroken, or kHung.
  // Why it is broken; or, for one that still answers, what it is no longer good for. That is only
  // ever reported: a teardown would take what is left from its users.
  std::string trouble;

  bool IsSound() const { return state == MountState::kMounted && trouble.empty(); }
};

// Slow is not dead, so a filesystem gets this long to answer, unless a call's timeout is shorter.
inline constexpr Duration kHungAfter = std::chrono::seconds(15);

// What the mount table and sysfs show, without entering the filesystem. `confirmed` may be null.
MountHealth VisibleHealth(const Kernel& kernel, const Occupant& occupant,
                          const MountIdentity* confirmed);

// The same after a look inside, for each path. One that is silent for `call.timeout` is hung. The
// mount table and sysfs have nothing to add for a position that `is_diskless` accepts.
Result<std::vector<MountHealth>> CheckHealth(
    const Kernel& kernel, const std::vector<AbsolutePath>& paths, const Call& call,
    const std::function<bool(std::size_t)>& is_diskless = [](std::size_t) { return false; });

// Such as "the mount at /srv/data is hung". For one that is not sound.
std::string Describe(const AbsolutePath& path, const MountHealth& health);

}  // namespace csi_shim
