#include "os/atomic_file.h"

#include <tuple>

namespace csi_shim {
namespace {

Result<void> WriteAndRename(Disk& disk, const AbsolutePath& path, const AbsolutePath& temporary,
                            std::string_view content, NewFile file,
                            const std::vector<AbsolutePath>& sync_first) {
  file.is_synced = true;
  CSI_TRY(disk.Write(temporary, content, file));
  CSI_TRY(SyncIfPresent(disk, sync_first));
  return disk.Rename(temporary, path);
}

}  // namespace

Result<void> WriteDurably(Disk& disk, const AbsolutePath& path, const AbsolutePath& temporary,
                          std::string_view content, mode_t mode) {
  CSI_TRY(WriteAtomically(disk, path, temporary, content, {mode}, {}));
  return disk.Sync(path.Parent());
}

Result<void> WriteAtomically(Disk& disk, const AbsolutePath& path, const AbsolutePath& temporary,
                             std::string_view content, NewFile file,
                             const std::vector<AbsolutePath>& sync_first) {
  const auto written = WriteAndRename(disk, path, temporary, content, file, sync_first);
  if (written) return {};
  std::ignore = disk.Unlink(temporary);
  if (written.error().os_error == EXDEV && temporary != TemporaryBeside(path)) {
    return WriteAtomically(disk, path, TemporaryBeside(path), content, file, sync_first);
  }
  return written.error();
}

Result<void> SyncIfPresent(Disk& disk, const std::vector<AbsolutePath>& paths) {
  for (const AbsolutePath& path : paths) {
    if (auto synced = disk.Sync(path); !synced && synced.error().os_error != ENOENT) return synced;
  }
  return {};
}

AbsolutePath TemporaryBeside(const AbsolutePath& path) {
  return path.Parent() / fmt::format(".{}.tmp", path.Name());
}

Result<void> MakeDirectories(Disk& disk, const AbsolutePath& path, mode_t mode, bool syncs) {
  if (CSI_TRY(disk.KindOf(path)) != FileKind::kMissing) return {};
  CSI_TRY(MakeDirectories(disk, path.Parent(), mode, syncs));
  CSI_TRY(disk.MakeDirectory(path, mode));
  return syncs ? disk.Sync(path.Parent()) : Result<void>();
}

}  // namespace csi_shim
