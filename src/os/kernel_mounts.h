#pragma once

#include <functional>

#include "base/mutex.h"
#include "base/time.h"
#include "base/unique_fd.h"
#include "model/mount_index.h"
#include "model/mount_table.h"
#include "os/mount_info.h"
#include "os/processes.h"

namespace csi_shim {

class MountTracker;

// Refuses a kernel that cannot tell us where mounts are.
Result<void> CheckKernel();

// Asks statx about single paths, and reads the table again only after the kernel has changed it.
// Needs Linux 5.8. Once it has read the table `reads_before_tracking` times, a MountTracker
// answers what it can, if the kernel allows one. A single command is done before that would pay.
class KernelMounts final : public MountTable {
 public:
  KernelMounts() = default;
  explicit KernelMounts(int reads_before_tracking) : reads_left_(reads_before_tracking) {}

  Result<std::optional<MountEntry>> Find(const AbsolutePath& path) const override;
  std::uint64_t StampAt(const AbsolutePath& path) const override;
  Result<std::optional<MountEntry>> ParentOf(const MountEntry& mount) const override;
  Result<MountList> AtOrUnder(const AbsolutePath& path) const override;
  Result<std::shared_ptr<const MountIndex>> Around(const MountEntry& mount) const override;
  Result<std::shared_ptr<const MountIndex>> All() const override;
  NamespaceId OwnNamespace() const override { return own_namespace_; }
  Result<MountNamespaces> OtherNamespaces(std::optional<NamespaceId> only) const override;

  Result<std::optional<MountEntry>> WithId(int id) const;

 private:
  using Search = std::function<Result<MountList>(const MountInfo&)>;

  // Drops it if it is not.
  bool IsTextCurrent() const CSI_REQUIRES(mutex_);
  // The mount that statx has just found at `path`.
  Result<std::optional<MountEntry>> TopAt(const AbsolutePath& path, int id) const;
  // What `search` finds in the table's text; or the whole table, once parsing that has come to pay.
  Result<std::shared_ptr<const MountIndex>> AtLeast(const Search& search) const;
  Result<MountList> ListedAtOrUnder(const AbsolutePath& listed_as) const;
  // Null until it has begun, or if it cannot.
  MountTracker* Tracker() const;

  const NamespaceId own_namespace_ = MountNamespaceOf(getpid());
  mutable Mutex mutex_;
  mutable UniqueFd changes_ CSI_GUARDED_BY(mutex_);
  mutable std::optional<MountInfo> text_ CSI_GUARDED_BY(mutex_);
  mutable int searches_ CSI_GUARDED_BY(mutex_) = 0;  // Of that text.
  mutable std::shared_ptr<const MountIndex> parsed_ CSI_GUARDED_BY(mutex_);
  mutable TimePoint read_at_ CSI_GUARDED_BY(mutex_);
  mutable int reads_left_ CSI_GUARDED_BY(mutex_) = 8;
  mutable std::optional<std::shared_ptr<MountTracker>> tracker_
      CSI_GUARDED_BY(mutex_);  // Set once it has been tried.
};

}  // namespace csi_shim
