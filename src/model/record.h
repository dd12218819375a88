// The one kind of file in which we keep a step: a body that says what was asked for, and the
// progress, which is overwritten in place. store/record_file.h reads and writes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "csi_shim/volume.h"
#include "model/mount_identity.h"
#include "model/phase.h"

namespace csi_shim {

// A file that may be missing, or there but unreadable.
template <typename Body>
struct Stored {
  std::optional<Body> body;
  std::string damage;  // Why it cannot be read. Empty if it can, or is missing.

  bool Exists() const { return body || !damage.empty(); }
};

// Where a driver's stage leaves a mount.
enum class StagingShape { kNothing, kBelow, kAt };

// What was mounted at the staging path when the driver last confirmed it.
struct StagingMount {
  StagingShape shape = StagingShape::kNothing;
  bool read_only = false;
  dev_t device = 0;

  friend bool operator==(const StagingMount&, const StagingMount&) = default;
};

// What has come of a record's calls.
struct Progress {
  Phase phase = Phase::kAbsent;
  // A target is unpublished, and is kept only so that a repeated unmount can finish: it counts as
  // no user. A desired mount is withdrawn.
  bool released = false;
  // Of a stage or a target. With none, any mount at its path passes for the volume's.
  std::optional<MountIdentity> identity;

  // Of an attachment.
  StringMap publish_context;

  // Of a stage.
  StagingMount staging_mount;
  std::vector<Footprint> footprints;  // Its own, and those of the volume's targets.

  // Of a target. A driver that counts publishes wants an unpublish for each repeated one too.
  std::uint32_t repeated_publishes = 0;
  // Whether the driver fails over the seal, and works without. Unset until a publish has shown.
  std::optional<bool> publishes_unsealed;
  // What the driver has put in the mount point, beneath its mount. Sorted.
  std::vector<std::string> drivers_files;

  friend bool operator==(const Progress&, const Progress&) = default;
};

// What the store must know of a record's file to change it.
struct RecordFile {
  std::string name;  // Empty if it has none. Format 1 had other names than the records' own.
  std::string body;  // Its text, which is written back as it is.
  std::string cell;  // The text of the progress that counts. Empty if no cell is valid.
  std::size_t cell_bytes = 0;  // Zero if it has no cells to overwrite.
  std::uint64_t sequence = 0;
  // Files beside it that go when it is written or removed: format 1's, and what a crash left.
  std::vector<std::string> outdated;
};

struct Record : Progress {
  std::string name;  // A target's is the hash of its path.
  RecordFile file;
};

template <typename Body>
struct RecordOf : Stored<Body>, Record {};

}  // namespace csi_shim
