// Using a published volume as a workload would. Each use runs in a child process, which is
// abandoned if the filesystem hangs.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "conformance/trial.h"
#include "model/driver.h"

namespace csi_shim::conformance {

// A marker is a text that tells one write from all others. On a filesystem it is a file in the
// run's scratch directory, and on a raw block volume the first sector and the last.

enum class Durability { kSynced, kCached };

// Tells the model, and holds every target against it.
Verdict WriteMarker(Trial& trial, const Subject& subject,
                    Durability durability = Durability::kSynced);
Verdict ExpectNoWrite(Trial& trial, const Subject& subject);

// What a target shows, in the terms of a Content.
struct Sighting {
  int os_error = 0;
  int write = 0;
  int far_write = 0;
  std::size_t digest = 0;
  FileAttributes attributes;
  std::int64_t bytes = 0;  // Of the device or the filesystem.
};
Result<Sighting> LookInto(Trial& trial, const Subject& subject, const Content& expected);

// Makes a small ext4 on a raw block volume, as its user may, and writes a marker beside that.
Verdict MakeOwnFilesystem(Trial& trial, const Subject& subject);

// Has an ext4 or an xfs give up as after errors of its disk, with all that was written safe.
Verdict AbortFilesystem(Trial& trial, const Subject& subject);

// Removes every marker of the run from the user's volume, and the scratch directory.
Result<void> RemoveScratchDirectory(Trial& trial, const Subject& subject);

struct Measurement {
  int os_error = 0;
  Amounts bytes;  // Of a raw block volume, only the total.
  Amounts inodes;
  unsigned long mount_flags = 0;  // As statvfs gives them.
  gid_t marker_group = 0;
  mode_t marker_mode = 0;
};

Verdict Measure(Trial& trial, const Subject& subject, Measurement& measurement);

}  // namespace csi_shim::conformance
