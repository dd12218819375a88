#include "store/state_root.h"

#include <tuple>

#include "base/text.h"
#include "os/atomic_file.h"
#include "os/lock_wait.h"
#include "store/format_1.h"
#include "store/volume_names.h"

namespace csi_shim {

bool IsFullDisk(const Error& error) { return error.os_error == ENOSPC || error.os_error == EDQUOT; }

Error CannotRecord(const Error& cause) {
  Error error = cause.While("cannot keep a record").As(ErrorCode::kRefused);
  if (IsFullDisk(cause)) error.hint = "free some space on the root's disk; teardown needs none";
  return error;
}

StateRoot::StateRoot(Layout layout, Disk& disk, Clock& clock, std::string boot_id)
    : layout_(std::move(layout)), disk_(disk), clock_(clock), boot_id_(std::move(boot_id)) {}

Result<void> StateRoot::CheckFormat() const {
  // Only a number that can be read stops us: undoing a stage must not depend on this file.
  const auto text = disk_.Read(layout_.FormatFile(), 4096);
  const auto format = text && *text ? ParseInteger<std::uint64_t>(Trim(**text)) : std::nullopt;
  has_current_format_ = format == kStateFormat;
  if (format.value_or(0) <= kStateFormat) return {};
  return Refused("{} has state format {}, and this csi-shim knows only up to {}", layout_.root(),
                 *format, kStateFormat)
      .WithHint("use the newer csi-shim that wrote it");
}

bool StateRoot::MayHavePodRecords() const {
  if (!assumes_no_pod_records_) return true;
  // A kubelet makes that directory when it starts, and leaves it.
  const auto kind = disk_.KindOf(layout_.KubeletSocket().Parent());
  return !kind || *kind != FileKind::kMissing;
}

Result<void> StateRoot::RaiseFormat(const AbsolutePath& temporary) {
  if (!has_current_format_) CSI_TRY(CheckFormat());
  if (has_current_format_) return {};
  CSI_TRY(IndexAllNames(*this));
  CSI_TRY(WriteDurably(disk_, layout_.FormatFile(), temporary, fmt::format("{}\n", kStateFormat),
                       0644));
  has_current_format_ = true;
  RemoveFormat1SyncMarks(*this);
  return {};
}

Result<void> StateRoot::CreateLockFile() {
  CSI_TRY(disk_.MakeDirectory(layout_.Own(), ModeOf(layout_.Own())));
  // Whoever made the root may not have synced it. A directory above it can be closed to us.
  for (AbsolutePath made = layout_.Own(); !made.IsRoot(); made = made.Parent()) {
    std::ignore = disk_.Sync(made.Parent());
  }
  return disk_.Write(layout_.LockFile(), "", {});
}

Result<std::unique_ptr<FileLock>> StateRoot::Lock(std::string_view name, const Call& call,
                                                  LockLife life) {
  const std::int64_t offset = LockOffsetOf(name);
  const auto try_lock = [&]() -> Result<std::unique_ptr<FileLock>> {
    const AbsolutePath file = layout_.LockFile();
    if (auto lock = disk_.TryLockByte(file, offset, /*creates=*/false);
        lock || lock.error().os_error != ENOENT)
      return lock;
    // The lock file is made only under a lock of the whole root. So while there is no room for it,
    // that lock keeps everyone else out, and serves instead.
    CSI_TRY(MakeDirectories(disk_, layout_.root(), ModeOf(layout_.root())));
    auto whole_root = CSI_TRY(disk_.TryLockDirectory(layout_.root()));
    if (!whole_root) return nullptr;
    if (CSI_TRY(disk_.KindOf(file)) == FileKind::kMissing) {
      const auto created = CreateLockFile();
      if (!created && IsFullDisk(created.error()) && life == LockLife::kBrief) return whole_root;
      CSI_TRY(created);
    }
    return disk_.TryLockByte(file, offset, /*creates=*/false);
  };
  auto taken = WaitForLock(try_lock, clock_, call);
  if (!taken && taken.error().os_error != 0) return CannotRecord(taken.error());
  return taken;
}

mode_t StateRoot::ModeOf(const AbsolutePath& directory) const {
  return directory.IsAtOrUnder(layout_.Own()) ? 0700 : 0750;
}

// That it exists is not enough: whoever made it may have died, or still be running, short of
// syncing it. The lock file vouches for our own directory and the root.
Result<void> StateRoot::MakeDirectory(const AbsolutePath& directory) {
  if (directory == layout_.Own() || layout_.root().IsAtOrUnder(directory)) {
    return MakeDirectories(disk_, directory, ModeOf(directory));
  }
  CSI_TRY(MakeDirectory(directory.Parent()));
  CSI_TRY(disk_.MakeDirectory(directory, ModeOf(directory)));
  return disk_.Sync(directory.Parent());
}

Result<void> StateRoot::MakeVolumeDirectory(const VolumeKey& key) {
  const AbsolutePath directory = layout_.VolumeDirectory(key);
  Result<void> made = disk_.MakeDirectory(directory, ModeOf(directory));
  if (!made && made.error().os_error != ENOENT) return made;
  if (!made) {
    // The driver's directory comes last, so that it vouches for these three.
    for (const AbsolutePath& shared :
         {layout_.Volumes(), layout_.TargetLinks(), layout_.StagingPath(key).Parent().Parent()}) {
      CSI_TRY(MakeDirectory(shared));
    }
    CSI_TRY(disk_.MakeDirectory(directory.Parent(), ModeOf(directory)));
    CSI_TRY(disk_.MakeDirectory(directory, ModeOf(directory)));
  } else if (const MutexLock lock(mutex_); durable_drivers_.contains(directory.Parent())) {
    return {};
  }
  CSI_TRY(disk_.Sync(layout_.Volumes()));
  const MutexLock lock(mutex_);
  durable_drivers_.insert(directory.Parent());
  return {};
}

}  // namespace csi_shim
