// The kernel's own calls for single mounts, which Debian 12's headers and libmount do not know.
// They need Linux 6.15, and name a mount by a number that only grows and is never reused.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/unique_fd.h"
#include "model/mount_table.h"

namespace csi_shim {

using UniqueMountId = std::uint64_t;

// Every mount of this namespace.
Result<std::vector<UniqueMountId>> ListMountIds();

// As the table would show it now. Nothing if it is gone, or lies outside our root directory.
Result<std::optional<MountEntry>> StatMount(UniqueMountId id);
// The mount that `path` lies on, from Linux 6.15. Nothing if the kernel does not tell.
std::optional<MountEntry> StatMountAt(const AbsolutePath& path);

// The kernel's paths are clean already. Some roots, such as "net:[4026531840]", are no paths.
AbsolutePath KernelPath(std::string_view text);

// Sets `root` and `is_deleted` from the kernel's spelling of the root.
void SetRoot(MountEntry& mount, std::string_view text);

// The mounts and unmounts of this namespace. Each is queued before the call that made it returns.
class MountEvents {
 public:
  // Needs CAP_SYS_ADMIN.
  static Result<MountEvents> Open();

  // The mounts that have come or gone since the last call. Nothing if that does not tell all,
  // because events were lost, or a move took other mounts along.
  std::optional<std::vector<UniqueMountId>> Take();

 private:
  explicit MountEvents(UniqueFd queue) : queue_(std::move(queue)) {}

  UniqueFd queue_;
};

}  // namespace csi_shim
