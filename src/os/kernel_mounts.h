#pragma once

#include <mutex>

#include "base/unique_fd.h"
#include "volume/mount_table.h"

namespace csi_shim {

// Asks statx about single paths, and parses the table again only after the kernel has changed it.
// Needs Linux 5.8.
class KernelMounts final : public MountTable {
 public:
  Result<std::optional<MountEntry>> Find(const AbsolutePath& path) const override;
  Result<MountList> AtOrUnder(const AbsolutePath& path) const override;
  Result<std::shared_ptr<const MountList>> All() const override;
  Result<std::vector<MountNamespace>> OtherNamespaces() const override;

 private:
  mutable std::mutex mutex_;
  mutable UniqueFd changes_;                           // Guarded by mutex_.
  mutable std::shared_ptr<const MountList> snapshot_;  // Guarded by mutex_.
};

}  // namespace csi_shim
