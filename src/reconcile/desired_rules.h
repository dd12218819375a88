// What makes a set of desired mounts acceptable, whatever else is desired.
#pragma once

#include <string_view>
#include <vector>

#include "model/layout.h"
#include "model/request.h"

namespace csi_shim {

inline constexpr std::size_t kMostMounts = 100'000;

Result<void> CheckOwnerName(std::string_view owner);

// Each is valid, no target is repeated or inside another, and those of one volume agree.
Result<void> CheckMountSet(const Layout& layout, const std::vector<DesiredMount>& mounts);

// Whether one can take the place of the other without an unmount: they differ at most in the seal,
// and in where the secrets and the driver are found.
bool IsSameMount(const DesiredMount& a, const DesiredMount& b);

}  // namespace csi_shim
