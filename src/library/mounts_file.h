// The file of `csi-shim apply`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/document.h"
#include "model/request.h"

namespace csi_shim {

inline constexpr std::size_t kLargestMountsFile = std::size_t{16} << 20U;

// Takes it whole or not at all, with a kUsage error that gives the line. Relative paths start at
// `directory`. Targets are cleaned but not resolved, and the owner is left empty.
Result<std::vector<DesiredMount>> ParseMountsFile(std::string_view bytes,
                                                  const AbsolutePath& directory);

// The keys of one mount.
const std::vector<std::string_view>& MountKeys();
// Sets what one of them says. The mount's options and endpoints are yet to be normalized.
Result<void> ReadMountKey(const DocumentNode& field, const AbsolutePath& directory,
                          DesiredMount& mount);

}  // namespace csi_shim
