#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <tuple>

#include "base/shared_run.h"
#include "model/clock.h"
#include "model/disk.h"
#include "model/layout.h"
#include "model/state.h"

namespace csi_shim {

inline constexpr int kStateFormat = 2;

// What pods' directories hold, with the volume that each names.
using PodRecords = std::vector<std::tuple<VolumeKey, PodUse, Stored<VolumeId>>>;

// One root on one disk: its format, its locks and its directories. Making one touches nothing.
// Thread-safe.
class StateRoot {
 public:
  StateRoot(Layout layout, Disk& disk, Clock& clock, std::string boot_id);

  const Layout& layout() const { return layout_; }
  Disk& disk() const { return disk_; }
  const std::string& boot_id() const { return boot_id_; }

  // Refuses a root that a later release has written.
  Result<void> CheckFormat() const;
  bool HasCurrentFormat() const {
    return has_current_format_ || (CheckFormat() && has_current_format_);
  }

  // Comes before the first record that an earlier release would misread. The caller's lock covers
  // `temporary`.
  Result<void> RaiseFormat(const AbsolutePath& temporary);

  // Spares each operation reading pods/, until a kubelet comes to the root. Call it before sharing
  // the root, and only after finding that no kubelet has left a record there.
  void AssumeNoPodRecords() { assumes_no_pod_records_ = true; }
  bool MayHavePodRecords() const;
  // Operations that overlap share one reading of them.
  auto& pod_readings() const { return pod_readings_; }

  // Waits for the lock of that name. A process that holds several takes a volume's first. It works
  // on a full disk; a brief one even if we have never used the root, by locking all of that.
  enum class LockLife { kBrief, kLasting };
  Result<std::unique_ptr<FileLock>> Lock(std::string_view name, const Call& call,
                                         LockLife life = LockLife::kBrief);

  // Makes `directory` and its parents, so that a power cut keeps them, whoever made them first.
  Result<void> MakeDirectory(const AbsolutePath& directory);
  // The caller syncs the directory above it, before its first record appears.
  Result<void> MakeVolumeDirectory(const VolumeKey& key);

 private:
  Result<void> CreateLockFile();
  mode_t ModeOf(const AbsolutePath& directory) const;

  Layout layout_;
  Disk& disk_;
  Clock& clock_;
  std::string boot_id_;
  bool assumes_no_pod_records_ = false;
  Mutex mutex_;
  std::set<AbsolutePath> durable_drivers_ CSI_GUARDED_BY(mutex_);  // We never remove one.
  mutable SharedRun<Result<std::shared_ptr<const PodRecords>>> pod_readings_;
  mutable std::atomic<bool> has_current_format_ = false;  // As of the last look.
};

bool IsFullDisk(const Error& error);
// A failure to write a record, as the refusal that it is.
Error CannotRecord(const Error& cause);

}  // namespace csi_shim
