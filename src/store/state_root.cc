#include "store/state_root.h"

#include <tuple>

#include "base/text.h"
#include "os/atomic_file.h"
#include "os/lock_wait.h"

namespace csi_shim {
namespace {

bool IsFullDisk(const Error& error) { return error.os_error == ENOSPC || error.os_error == EDQUOT; }

}  // namespace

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

Result<void> StateRoot::WriteFormatIfMissing() {
  const AbsolutePath file = layout_.FormatFile();
  if (CSI_TRY(disk_.KindOf(file)) != FileKind::kMissing) return {};
  return WriteDurably(disk_, file, TemporaryBeside(file), fmt::format("{}\n", kStateFormat), 0644);
}

Result<void> StateRoot::CreateLockFile() {
  CSI_TRY(disk_.MakeDirectory(layout_.Own(), ModeOf(layout_.Own())));
  // The lock file needs no block, and this one can wait for the first record.
  if (const auto written = WriteFormatIfMissing(); !written && !IsFullDisk(written.error())) {
    return written;
  }
  // Whoever made the root may not have synced it. A directory above it can be closed to us.
  for (AbsolutePath made = layout_.root(); !made.IsRoot(); made = made.Parent()) {
    std::ignore = disk_.Sync(made.Parent());
  }
  return disk_.Write(layout_.LockFile(), "", 0600);
}

Result<std::unique_ptr<FileLock>> StateRoot::Lock(std::string_view name, const Call& call,
                                                  LockLife life) {
  const std::int64_t offset = LockOffsetOf(name);
  const auto try_lock = [&]() -> Result<std::unique_ptr<FileLock>> {
    const AbsolutePath file = layout_.LockFile();
    if (CSI_TRY(disk_.KindOf(file)) == FileKind::kMissing) {
      // The lock file is made only under a lock of the whole root. So while there is no room for
      // it, that lock keeps everyone else out, and serves instead.
      CSI_TRY(MakeDirectories(disk_, layout_.root(), ModeOf(layout_.root())));
      auto whole_root = CSI_TRY(disk_.TryLockDirectory(layout_.root()));
      if (!whole_root) return nullptr;
      if (CSI_TRY(disk_.KindOf(file)) == FileKind::kMissing) {
        const auto created = CreateLockFile();
        if (!created && IsFullDisk(created.error()) && life == LockLife::kBrief) return whole_root;
        CSI_TRY(created);
      }
    }
    return disk_.TryLockByte(file, offset);
  };
  auto lock = WaitForLock(try_lock, clock_, call);
  if (!lock && lock.error().os_error != 0) return CannotRecord(lock.error());
  return lock;
}

mode_t StateRoot::ModeOf(const AbsolutePath& directory) const {
  return directory.IsAtOrUnder(layout_.Own()) ? 0700 : 0750;
}

Result<void> StateRoot::MakeDirectory(const AbsolutePath& directory) {
  CSI_TRY(MakeUnsyncedDirectory(directory));
  return disk_.Sync(directory.Parent());
}

Result<void> StateRoot::MakeUnsyncedDirectory(const AbsolutePath& directory) {
  CSI_TRY(MakeLastingDirectory(directory.Parent()));
  return disk_.MakeDirectory(directory, ModeOf(directory));
}

// That it exists is not enough: whoever made it may have died, or still be running, short of
// syncing it. So a mark says that its whole path has been synced. Losing a mark costs only time.
Result<void> StateRoot::MakeLastingDirectory(const AbsolutePath& directory) {
  const AbsolutePath mark =
      layout_.SyncMarks() / ReplaceAll(directory.RelativeTo(layout_.root()), "/", "^");
  if (CSI_TRY(disk_.KindOf(directory)) != FileKind::kMissing &&
      CSI_TRY(disk_.KindOf(mark)) != FileKind::kMissing)
    return {};
  CSI_TRY(disk_.Unlink(mark));
  // Two may race for the temporary file, and one winner is enough.
  std::ignore = WriteFormatIfMissing();
  CSI_TRY(MakeDirectories(disk_, directory, ModeOf(directory)));
  for (AbsolutePath made = directory; !layout_.root().IsAtOrUnder(made); made = made.Parent()) {
    CSI_TRY(disk_.Sync(made.Parent()));
  }
  if (disk_.MakeDirectory(mark.Parent(), ModeOf(mark)))
    std::ignore = disk_.MakeLink(mark, "synced");
  return {};
}

}  // namespace csi_shim
