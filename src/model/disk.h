#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/path.h"

namespace csi_shim {

enum class FileKind {
  kMissing,
  kEmptyFile,
  kFile,
  kDirectory,
  kLink,
  kBlockDevice,
  kSocket,
  kOther
};

// The directory, or a raw device's file, that a mount covers or is going to.
struct MountPoint {
  AbsolutePath path;
  bool is_file = false;
  std::vector<std::string> drivers_files;  // Sorted. Any other entry is the user's.
};

struct SealState {
  bool is_immutable = false;
  bool is_read_only = false;    // By its mode.
  bool is_placeholder = false;  // Disk::Seal made it, where nothing was.
};

struct FileContent {
  std::string bytes;
  mode_t mode = 0;  // Without its type.
};

// How Disk::Write makes a file.
struct NewFile {
  mode_t mode = 0600;
  bool is_synced = false;  // Its content, before Write returns.
  // Has a filesystem that copies on write overwrite it in place, which needs no room.
  bool is_for_overwriting = false;
};

// Held until destroyed, or until the process dies.
class FileLock {
 public:
  virtual ~FileLock() = default;
};

// The file operations that records are made of. None follows a symlink in the last place, none
// deletes recursively, and nothing is durable before Sync. Errors carry their errno. Thread-safe.
class Disk {
 public:
  virtual ~Disk() = default;

  // Comes before any of the rest, for a path that a user chose: ETIMEDOUT if a filesystem on the
  // way to it does not answer, where they would hang.
  virtual Result<void> CheckReachable(const AbsolutePath& /*path*/) const { return {}; }

  // Answers for a mount point too, even when its filesystem does not.
  virtual Result<FileKind> KindOf(const AbsolutePath& path) const = 0;
  // A number that changes when the file, the directory's entries, or which mount is there do.
  // Nothing if that cannot be promised, as for a change so recent that the next could look the
  // same.
  virtual std::optional<std::uint64_t> StampOf(const AbsolutePath& path) const = 0;

  // Nothing if it is missing. An error unless it is a regular file of at most `limit` bytes.
  virtual Result<std::optional<FileContent>> ReadWithMode(const AbsolutePath& path,
                                                          std::size_t limit) const = 0;
  Result<std::optional<std::string>> Read(const AbsolutePath& path, std::size_t limit) const {
    auto file = CSI_TRY(ReadWithMode(path, limit));
    return file ? std::optional(std::move(file->bytes)) : std::nullopt;
  }
  // The size of the filesystem that holds `path`. Zero if it has no limit.
  virtual Result<std::uint64_t> CapacityAt(const AbsolutePath& path) const = 0;
  // Nothing if it is missing or no symlink.
  virtual Result<std::optional<std::string>> ReadLink(const AbsolutePath& path) const = 0;
  // Sorted names. A missing directory is empty.
  virtual Result<std::vector<std::string>> List(const AbsolutePath& directory) const = 0;

  // Creates the file anew, in place of any file or link of that name.
  virtual Result<void> Write(const AbsolutePath& path, std::string_view content, NewFile file) = 0;
  // Replaces bytes that the file has already. A power cut can keep any part of what is not synced.
  virtual Result<void> Overwrite(const AbsolutePath& path, std::size_t offset,
                                 std::string_view bytes, bool syncs) = 0;
  // Needs no room on any filesystem.
  virtual Result<void> SetMode(const AbsolutePath& path, mode_t mode) = 0;
  // Fails with EEXIST when the name is taken.
  virtual Result<void> MakeLink(const AbsolutePath& path, std::string_view content) = 0;
  // One level. One that exists is fine.
  virtual Result<void> MakeDirectory(const AbsolutePath& path, mode_t mode) = 0;
  virtual Result<void> Rename(const AbsolutePath& from, const AbsolutePath& to) = 0;
  // What is missing is fine, for both.
  virtual Result<void> Unlink(const AbsolutePath& path) = 0;
  virtual Result<void> RemoveEmptyDirectory(const AbsolutePath& path) = 0;
  // Makes a file's content, or a directory's entries, survive a power cut.
  virtual Result<void> Sync(const AbsolutePath& path) = 0;
  // In no order, which lets a real disk take them together.
  virtual Result<void> SyncAll(const std::vector<AbsolutePath>& paths) {
    for (const AbsolutePath& path : paths) CSI_TRY(Sync(path));
    return {};
  }

  // These three reach beneath whatever is mounted at the path.

  // Durably makes a mount point immutable, or where that cannot be had, read-only by its mode. A
  // missing one is made, with its parents. One that holds a user's files is left alone.
  virtual Result<void> Seal(const MountPoint& mount_point) = 0;
  // What is missing is fine, for both.
  virtual Result<void> Unseal(const AbsolutePath& path) = 0;
  virtual Result<std::vector<std::string>> ListBeneath(const AbsolutePath& directory) const = 0;
  // In no order. One that fails does not stop the others.
  virtual Result<void> SealAll(const std::vector<MountPoint>& mount_points) {
    Result<void> all;
    for (const MountPoint& mount_point : mount_points) {
      if (auto sealed = Seal(mount_point); !sealed) all = std::move(sealed);
    }
    return all;
  }
  // For a path with no mount.
  virtual Result<SealState> SealAt(const AbsolutePath& path) const = 0;

  // Locks one byte of `file` against all other threads and
  // processes. Null when someone else holds it.
  virtual Result<std::unique_ptr<FileLock>> TryLockByte(const AbsolutePath& file,
                                                        std::int64_t offset, bool creates) = 0;
  // The same for a whole directory, which needs no room on the disk.
  virtual Result<std::unique_ptr<FileLock>> TryLockDirectory(const AbsolutePath& directory) = 0;
};

}  // namespace csi_shim
