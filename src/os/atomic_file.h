// Writes that a crash or a power cut leaves either whole or undone.
#pragma once

#include <string_view>

#include "model/disk.h"

namespace csi_shim {

// Writes `temporary`, syncs it, renames it to `path` and syncs the directory. The caller holds a
// lock that covers both names. If the two are on different mounts, a name beside `path` is used.
Result<void> WriteDurably(Disk& disk, const AbsolutePath& path, const AbsolutePath& temporary,
                          std::string_view content, mode_t mode);
// The same without the last sync. `sync_first` must be durable before the file appears. That costs
// far less after the file's own sync, whose commit of the journal takes them along.
Result<void> WriteAtomically(Disk& disk, const AbsolutePath& path, const AbsolutePath& temporary,
                             std::string_view content, NewFile file,
                             const std::vector<AbsolutePath>& sync_first);

// What is not there has nothing to make durable.
Result<void> SyncIfPresent(Disk& disk, const std::vector<AbsolutePath>& paths);

// The name beside `path` that WriteDurably falls back on, and that a crash can leave behind.
AbsolutePath TemporaryBeside(const AbsolutePath& path);

// Like mkdir -p, and if it `syncs`, each directory that it makes survives a power cut.
Result<void> MakeDirectories(Disk& disk, const AbsolutePath& path, mode_t mode, bool syncs = true);

}  // namespace csi_shim
