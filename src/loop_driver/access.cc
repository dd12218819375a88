#include "loop_driver/access.h"

#include "base/text.h"
#include "loop_driver/filesystem.h"

namespace csi_shim::loop {

Result<void> CheckSupported(const Access& access, Backing backing) {
  if (!access.fs_type.empty() && !IsSupportedFilesystem(access.fs_type)) {
    return Refused("the filesystem {} is not supported", Quoted(access.fs_type))
        .WithHint("use ext4 or xfs");
  }
  if (backing == Backing::kLoop) return {};
  if (access.block) {
    return Refused("a directory volume cannot be a raw block device")
        .WithHint("that needs backing=loop, and root");
  }
  if (access.has_filesystem_options) {
    return Refused("a directory volume takes only the mount flags of a bind, such as noexec");
  }
  return {};
}

}  // namespace csi_shim::loop
