// Changing the mount table. No mtab or utab is written, no fstab is read and no helper is run.
// Flags are those of mount(8). They can hold credentials, so errors never quote them.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/path.h"

namespace csi_shim {

struct MountFlagSummary {
  bool read_only = false;
  bool has_filesystem_options = false;  // Some are for the filesystem, so a bind cannot apply them.
};

// kUsage for flags that would turn a mount into something else, such as "remount" or "move".
Result<MountFlagSummary> SummarizeMountFlags(const std::vector<std::string>& flags);

// Never falls back on a read-only mount. An empty `fs_type` is found by probing.
Result<void> MountFilesystem(const std::string& source, const AbsolutePath& target,
                             const std::string& fs_type, const std::vector<std::string>& flags);

// The new mount keeps the restrictions of `source`, which a user namespace may not lift, and gains
// those among `flags` that belong to a single mount, such as "ro" and "noexec". Others are ignored.
Result<void> MountBind(const AbsolutePath& source, const AbsolutePath& target,
                       const std::vector<std::string>& flags);

// Removes the top layer at `target`. Never lazily: a busy mount is an error.
Result<void> UnmountTop(const AbsolutePath& target);

}  // namespace csi_shim
