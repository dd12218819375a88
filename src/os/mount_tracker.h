#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "base/mutex.h"
#include "os/mount_syscalls.h"

namespace csi_shim {

// An index of this namespace's mounts that the kernel's events keep current, so that a question
// costs the same however many there are. The index only says where to look: every entry that it
// gives is read from the kernel anew. A question that it cannot answer is an error, and is then one
// for the whole table. Thread-safe.
class MountTracker {
 public:
  explicit MountTracker(MountEvents events) : events_(std::move(events)) {}

  // The mount that has that number in the table.
  Result<MountEntry> WithId(int id);
  // As MountTable's, for a path that is spelt as in the table. No event tells of a directory's
  // renaming, so it never answers that there are none.
  Result<MountList> AtOrUnder(const AbsolutePath& path);
  Result<MountList> Around(const MountEntry& mount);

 private:
  // What a mount is filed under.
  struct Filing {
    int id = 0;
    dev_t device = 0;
    AbsolutePath root;
    AbsolutePath mount_point;

    friend bool operator==(const Filing&, const Filing&) = default;
  };
  // Paths sort by their bytes, so those at or under one are two runs of this.
  using ByPath = std::set<std::pair<std::string_view, UniqueMountId>>;
  using Found = std::map<UniqueMountId, MountEntry>;

  static Filing FilingOf(const MountEntry& mount);

  Result<void> CatchUp() CSI_REQUIRES(mutex_);
  Result<void> Refile(UniqueMountId id) CSI_REQUIRES(mutex_);
  Result<void> Read(UniqueMountId id, Found& found) CSI_REQUIRES(mutex_);
  Result<void> ReadAtOrUnder(const ByPath& index, const AbsolutePath& path, Found& found)
      CSI_REQUIRES(mutex_);
  Result<MountEntry> ReadWithId(int id, Found& found) CSI_REQUIRES(mutex_);

  Mutex mutex_;
  MountEvents events_ CSI_GUARDED_BY(mutex_);
  bool is_whole_ CSI_GUARDED_BY(mutex_) = false;
  std::unordered_map<UniqueMountId, Filing> filings_
      CSI_GUARDED_BY(mutex_);  // The ByPaths point into these.
  std::unordered_map<int, UniqueMountId> by_id_ CSI_GUARDED_BY(mutex_);
  ByPath by_mount_point_ CSI_GUARDED_BY(mutex_);
  std::unordered_map<dev_t, ByPath> by_root_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
