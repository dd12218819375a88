// All that the disk says about one volume.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "csi_shim/volume.h"
#include "volume/host.h"
#include "volume/identity.h"

namespace csi_shim {

// The owner of all that one-shot commands, the library and a kubelet do.
inline constexpr std::string_view kManualOwner = "manual";

// How far an attach, a stage or a publish has come.
enum class Phase {
  kAbsent,
  kUnsent,     // Recorded, and the driver has not been called.
  kUncertain,  // The driver may or may not have acted.
  kLapsed,     // Confirmed, but in an earlier boot.
  kDone,
};

// What a request settled, for later requests to inherit.
struct Settings {
  VolumeId volume;
  VolumeOptions options;
  Endpoints endpoints;  // The controller's only when it is separate.

  friend bool operator==(const Settings&, const Settings&) = default;
};

// Where a driver's stage leaves a mount.
enum class StagingShape { kNothing, kBelow, kAt };

// What the staging path looked like when the driver last confirmed it.
struct StagingLook {
  StagingShape shape = StagingShape::kNothing;
  bool read_only = false;
  std::string boot_id;  // The devices below mean nothing in another boot.
  dev_t device = 0;
  // Set when staging was this block device's only mount, so that unstaging must free it.
  std::optional<BlockDevice> sole_device;

  friend bool operator==(const StagingLook&, const StagingLook&) = default;
};

// Who took a step. One that was asked for by name is pinned: no unmount undoes it.
struct Tenure {
  std::string owner{kManualOwner};
  bool pinned = false;

  friend bool operator==(const Tenure&, const Tenure&) = default;
};

struct VolumeRecord {
  Settings settings;
  Tenure tenure;
  std::optional<StagingLook> look;

  friend bool operator==(const VolumeRecord&, const VolumeRecord&) = default;
};

struct AttachmentRecord {
  Settings settings;
  Tenure tenure;
  std::string node_id;
  bool read_only = false;
  StringMap publish_context;

  friend bool operator==(const AttachmentRecord&, const AttachmentRecord&) = default;
};

struct TargetRecord {
  VolumeId volume;
  AbsolutePath path;
  std::string owner{kManualOwner};
  TargetOptions options;
};

struct MountRequest {
  VolumeId volume;
  AbsolutePath target;
  VolumeOptions options;
  TargetOptions target_options;

  friend bool operator==(const MountRequest&, const MountRequest&) = default;
};

// A mount that one of the daemon's users has asked for.
struct WantedMount {
  MountRequest request;
  Endpoints endpoints;
  std::string owner;

  friend bool operator==(const WantedMount&, const WantedMount&) = default;
};

// A file that may be missing, or there but unreadable.
template <typename Record>
struct Stored {
  std::optional<Record> record;
  std::string damage;  // Why it cannot be read. Empty if it can, or is missing.

  bool Exists() const { return record || !damage.empty(); }
};

// A pod's use of a volume, as a kubelet lays it out.
struct PodUse {
  std::string pod_uid;
  std::string name;  // The PV's, or the pod's own name for an inline volume.
  AbsolutePath target;
  AbsolutePath record_file;
  AbsolutePath binds;  // Kubelet's own mounts of the target are at or under this.
  std::optional<AbsolutePath> block_link;  // The pod's symlink to a raw device.
  bool is_inline = false;
};

struct Target : Stored<TargetRecord> {
  std::string path_hash;  // Identifies it even when the record is damaged.
  Phase phase = Phase::kUncertain;
  // Unpublished, and kept only so that a repeated unmount can finish. It counts as no user.
  bool released = false;
  std::optional<PodUse> pod;  // Set when the record is a kubelet's, and we have none.

  // The path, for a message.
  std::string Describe() const;
};

struct VolumeState {
  VolumeKey key;
  AbsolutePath staging_path;

  Stored<VolumeId> staging;  // vol_data.json
  Phase stage = Phase::kAbsent;
  Stored<AttachmentRecord> attachment;
  Phase attach = Phase::kAbsent;
  std::vector<Target> targets;

  // These only advise, so a damaged one counts as missing.
  std::optional<VolumeRecord> record;
  std::optional<Settings> creation;
  std::optional<std::int64_t> pending_size;  // The filesystem is yet to grow to this.

  // The volume that `key` stands for, if any record can tell.
  std::optional<VolumeId> Identify() const;
  // Whether vol_data.json names another volume than `key` does.
  bool StagingIsMisplaced() const;

  const Target* FindTarget(const AbsolutePath& path) const;
  std::vector<const Target*> Users() const;
  // Whether the records say that the driver may have staged or published it.
  bool IsRecordedInUse() const;
  // Whether anything is left to undo or to finish.
  bool HasRecords() const { return staging.Exists() || attachment.Exists() || !targets.empty(); }
  bool StageIsPinned() const { return staging.Exists() && record && record->tenure.pinned; }

  // The most recent settings that still bind, if any.
  const Settings* CurrentSettings() const;
};

}  // namespace csi_shim
