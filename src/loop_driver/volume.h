// The files of one volume. Undoing anything only unlinks, so it works on a full disk, and needs no
// Description, so it works when that is damaged.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/path.h"

namespace csi_shim::loop {

enum class Backing { kLoop, kDirectory };

// What must survive a power cut.
struct Description {
  std::int64_t bytes = 0;
  std::string fs_type;     // What it holds or is to hold. Empty if nobody has said yet.
  bool has_data = false;   // It was formatted or handed out raw, so it is never formatted again.
  bool must_grow = false;  // The filesystem has not caught up with an expansion.
  bool is_thin = false;    // Its room on the disk is not reserved.
  bool is_half_formatted = false;  // An mkfs of ours has begun, so whatever is there is not data.
  // What it was copied from, if anything, and when, in seconds since 1970.
  std::string source_volume;
  std::string source_snapshot;
  std::int64_t copied_at = 0;
};

// A note, written before the mount, of how a path was staged or published. It says what was asked
// for; only the kernel says whether that is still so.
struct Use {
  AbsolutePath path;
  bool is_target = false;
  bool block = false;
  bool read_only = false;
  bool exclusive = false;  // Its access mode allows one target only.
  std::string settings;    // A hash of the rest, since mount flags can hold credentials.

  friend bool operator==(const Use&, const Use&) = default;
};

struct Attachment {
  std::string boot_id;
  std::string node_id;
};

// Changing anything needs the volume's lock.
class Volume {
 public:
  Volume(AbsolutePath directory, Backing backing)
      : directory_(std::move(directory)), backing_(backing) {}

  std::string name() const { return std::string(directory_.Name()); }
  const AbsolutePath& directory() const { return directory_; }
  Backing backing() const { return backing_; }
  // The file, or the directory, that holds the data.
  AbsolutePath storage() const {
    return directory_ / (backing_ == Backing::kLoop ? "image" : "data");
  }
  // The file as it was before a growth that has yet to finish.
  AbsolutePath backup() const { return directory_ / "image.before-growth"; }

  Result<Description> ReadDescription() const;
  Result<void> Write(const Description& description) const;
  // Creates the storage if need be, reserves its room unless it is thin, and never shrinks it.
  Result<void> GrowStorage(const Description& description) const;

  Result<std::vector<Use>> ReadUses() const;
  Result<std::optional<Use>> ReadUse(const AbsolutePath& path) const;
  Result<void> Write(const Use& use) const;
  Result<void> ForgetUse(const AbsolutePath& path) const;

  Result<std::optional<Attachment>> ReadAttachment() const;
  Result<void> Write(const Attachment& attachment) const;
  Result<void> ForgetAttachment() const;

 private:
  AbsolutePath NoteOf(const AbsolutePath& path) const;

  AbsolutePath directory_;
  Backing backing_;
};

}  // namespace csi_shim::loop
