// Whether our mount namespace is the right place from which to mount and unmount.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "kernel_view/kernel.h"

namespace csi_shim {

// Refuses while the namespace `witness` has a mount at `path` that we cannot see; or that an
// unmount here would leave to be ripped away by the rmdir, if `driver_mounts_here`. Once `witness`
// is gone, or with none, the namespaces of our ancestors take its place.
Result<void> CheckSameView(const Kernel& kernel, const AbsolutePath& path,
                           std::optional<NamespaceId> witness,
                           const std::function<bool()>& driver_mounts_here);

// A warning if what we mount on `carrier` cannot reach the namespace from which ours was made.
std::optional<std::string> FindOneWayPropagation(const Kernel& kernel, const MountEntry& carrier);

}  // namespace csi_shim
