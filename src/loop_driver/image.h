// A loop volume's file, and its room on the disk.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "base/error.h"
#include "base/path.h"

namespace csi_shim::loop {

// Creates the file if need be, and never shrinks it. Unless it `is_thin`, all of it is given its
// room on the disk. Where the disk has too little, the error is ENOSPC, and nothing has changed.
Result<void> GrowImage(const AbsolutePath& image, std::int64_t bytes, bool is_thin);

// How much of the file has no room on the disk yet.
Result<std::int64_t> UnreservedBytes(const AbsolutePath& image);

// ENOSPC, with both amounts, unless the disk under `file` can spare `bytes`.
Result<void> CheckRoom(const AbsolutePath& file, std::int64_t bytes);

// How much has been written to the file, which is what a copy takes.
Result<std::int64_t> WrittenBytes(const AbsolutePath& image);

struct Extent {
  off_t start;
  off_t end;
};
Result<std::vector<Extent>> WrittenExtents(const AbsolutePath& image);

// Both make `copy`, and leave syncing it to the caller. The first leaves holes between `extents`.
// The second gives false where the disk has no reflinks.
Result<void> CopyImage(const AbsolutePath& image, const AbsolutePath& copy,
                       const std::vector<Extent>& extents);
Result<bool> ReflinkImage(const AbsolutePath& image, const AbsolutePath& copy);

// Both are durable. The backup holds only what has been written, and appears whole or not at all.
Result<void> BackUpImage(const AbsolutePath& image, const AbsolutePath& backup);
// In place, so a loop device keeps its file. It can be repeated.
Result<void> RestoreImage(const AbsolutePath& image, const AbsolutePath& backup);

}  // namespace csi_shim::loop
