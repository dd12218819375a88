// All that the disk says about one volume.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "csi_shim/volume.h"
#include "model/host.h"
#include "model/identity.h"

namespace csi_shim {

// The owner of all that one-shot commands, the library and a kubelet do.
inline constexpr std::string_view kManualOwner = "manual";
// That, or an agent that embeds the library and has given itself a name. The daemon leaves them
// alone.
inline bool IsManual(std::string_view owner) {
  return owner.substr(0, owner.find('/')) == kManualOwner;
}

// How far an attach, a stage or a publish has come.
enum class Phase {
  kAbsent,
  kUnsent,   // Recorded, and the driver has not been called or has turned the first call down.
  kUndone,   // The reverse call is confirmed. On the disk it stays uncertain until the record goes.
  kSkipped,  // Recorded with no call, since the driver had no such step at the time.
  kUncertain,  // The driver may or may not have acted.
  kLapsed,     // Confirmed, but in an earlier boot, or for a disk that has gone since.
  kDone,
};

// Whether only a reverse call can tell that the driver holds nothing.
inline bool MayHaveActed(Phase phase) { return phase >= Phase::kSkipped; }

// What a request chose, for later requests to inherit.
struct Settings {
  VolumeId volume;
  VolumeOptions options;
  Endpoints endpoints;  // The controller's only when it is separate.

  friend bool operator==(const Settings&, const Settings&) = default;
};

// Where a driver's stage leaves a mount.
enum class StagingShape { kNothing, kBelow, kAt };

// What was mounted at the staging path when the driver last confirmed it.
struct StagingMount {
  StagingShape shape = StagingShape::kNothing;
  bool read_only = false;
  std::string boot_id;  // The device below means nothing in another boot.
  dev_t device = 0;

  friend bool operator==(const StagingMount&, const StagingMount&) = default;
};

// What a path showed when the driver confirmed it. "Something is mounted" proves little.
struct MountIdentity {
  std::string boot_id;
  NamespaceId seen_from = 0;
  dev_t filesystem = 0;
  AbsolutePath root;   // Which directory or device file of it.
  std::string origin;  // A digest of its type and source, which can hold a credential.
  std::optional<BlockDevice> device;  // Set for a whole filesystem on one, and for a raw device.
  bool is_raw = false;
  bool read_only = false;
  bool shows_staging = false;  // A target that was bound from the staging mount.

  friend bool operator==(const MountIdentity&, const MountIdentity&) = default;
};

// What lay under one of the volume's mounts. The volume is in use until nobody else has that.
struct Footprint {
  std::string boot_id;
  dev_t filesystem = 0;  // Its own, or for a raw device the one that has its device file.
  AbsolutePath part;     // The directory of it, or that file.
  bool is_raw = false;
  BlockDevice device;  // The raw one, or one under a filesystem that was mounted whole. Or zero.
  FilesystemInstance instance;
  bool has_source = false;  // It was bound from a mount that is not ours, and that may stay.

  bool HasDevice() const { return device.number != 0; }

  friend bool operator==(const Footprint&, const Footprint&) = default;
};

// Who took a step. One that was asked for by name is pinned: no unmount undoes it.
struct Ownership {
  std::string owner{kManualOwner};
  bool pinned = false;

  friend bool operator==(const Ownership&, const Ownership&) = default;
};

// What a create asked for and was told. Version 0.1.0 kept only the settings.
struct CreationRecord {
  Settings settings;
  std::optional<std::string> name;
  std::optional<std::int64_t> bytes;  // As the driver last gave it.
  // A node must match all the segments of one of these. Unset, any node will do.
  std::optional<std::vector<StringMap>> topology;

  friend bool operator==(const CreationRecord&, const CreationRecord&) = default;
};

struct VolumeRecord {
  Settings settings;
  Ownership ownership;
  std::optional<StagingMount> staging_mount;  // Unset if the driver did not stage.
  std::vector<Footprint> footprints;          // Of its stage and of its targets.

  friend bool operator==(const VolumeRecord&, const VolumeRecord&) = default;
};

struct AttachmentRecord {
  Settings settings;
  Ownership ownership;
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
  // Published again with no unpublish between, which a driver that counts its calls remembers.
  // Unset in a record that is too old to say.
  std::optional<bool> republished;
  // The driver fails over the seal, and works without. Unset until a publish has shown.
  std::optional<bool> publishes_unsealed;
  // What the driver has put in the mount point, beneath its mount. Sorted.
  std::optional<std::vector<std::string>> drivers_files;

  friend bool operator==(const TargetRecord&, const TargetRecord&) = default;
};

struct MountRequest {
  VolumeId volume;
  AbsolutePath target;
  VolumeOptions options;
  TargetOptions target_options;

  friend bool operator==(const MountRequest&, const MountRequest&) = default;
};

// Whom a Kubernetes cluster wants a mount for. Both are "<namespace>/<name>".
struct PodClaim {
  std::string pod;
  std::string claim;

  friend bool operator==(const PodClaim&, const PodClaim&) = default;
};

// A mount that one of the daemon's users has asked for.
struct DesiredMount {
  MountRequest request;
  Endpoints endpoints;
  std::string owner;
  // A boot id. Any other boot withdraws it. Empty in a request that the daemon has yet to take.
  std::optional<std::string> only_in_boot;
  std::optional<PodClaim> pod_claim;

  friend bool operator==(const DesiredMount&, const DesiredMount&) = default;
};

// A volume as Docker or Podman knows it.
struct PluginVolume {
  StringMap options;  // As the engine gave them.
  VolumeId volume;    // Has no handle until the driver has created it.
  // The name under which we created it. Unset for an adopted volume, which is never deleted.
  std::optional<std::string> created_as;
  std::string created_at;  // RFC 3339.
  // Whether containers get its directory "data", or all of it. Unset for an adopted volume until
  // its first mount tells.
  std::optional<bool> shows_data;
};

// A file that may be missing, or there but unreadable.
template <typename Record>
struct Stored {
  std::optional<Record> record;
  std::string damage;  // Why it cannot be read. Empty if it can, or is missing.

  bool Exists() const { return record || !damage.empty(); }
};

// A pod's use of a volume, which a kubelet has recorded.
struct PodUse {
  std::string pod_uid;
  std::string name;  // The PV's, or the pod's own name for an inline volume.
  AbsolutePath pod_directory;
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
  std::optional<PodUse> pod;              // Set when the record is a kubelet's, and we have none.
  std::optional<MountIdentity> identity;  // With none, any mount there passes for the volume's.

  bool IsSealed() const { return record && record->options.seal == true; }

  // Unset for a target of ours whose record is damaged.
  std::optional<AbsolutePath> Path() const;
  // The path, for a message.
  std::string Describe() const;
};

// What the spelling of a staging path says.
struct StagingPlace {
  std::string driver;                  // Empty where a kubelet goes by the PV's name instead.
  std::optional<std::string> pv_name;  // Set there.
  bool is_raw_block = false;           // A kubelet's raw device.
  bool exists = true;                  // False for a pod's volume that no record names.
};

struct VolumeState {
  VolumeKey key;
  AbsolutePath staging_path;
  StagingPlace place;

  Stored<VolumeId> staging;  // vol_data.json
  Phase stage = Phase::kAbsent;
  std::optional<MountIdentity> staging_identity;  // As a target's.
  Stored<AttachmentRecord> attachment;
  Phase attach = Phase::kAbsent;
  std::vector<Target> targets;

  // volume.json. If it is damaged, the record is the one that errs on the safe side.
  Stored<VolumeRecord> own;
  Stored<CreationRecord> creation;
  std::optional<std::int64_t> pending_size;  // The filesystem is yet to grow to this.

  // The volume that `key` stands for, if any record can tell.
  std::optional<VolumeId> Identify() const;
  // Whether vol_data.json names another volume than `key` does.
  bool StagingIsMisplaced() const;

  const Target* FindTarget(const AbsolutePath& path) const;
  // The same, unless it is released.
  const Target* FindUser(const AbsolutePath& path) const;
  std::vector<const Target*> Users() const;
  // Whether the records say that the driver may have staged or published it.
  bool IsRecordedInUse() const;
  // Whether a kubelet has staged or published it.
  bool IsKubelets() const;
  // Whether anything is left to undo or to finish.
  bool HasRecords() const { return staging.Exists() || attachment.Exists() || !targets.empty(); }
  bool StageIsPinned() const {
    return staging.Exists() && own.record && own.record->ownership.pinned;
  }
  // A damaged record may have said so.
  bool AttachmentIsPinned() const {
    return attachment.record ? attachment.record->ownership.pinned : attachment.Exists();
  }
  // What the driver's stage mounted. Null if it mounted nothing, or has never been confirmed.
  const StagingMount* ConfirmedMount() const;
  // What the driver confirmed at the staging path or at a target. Null if nothing says.
  const MountIdentity* IdentityAt(const AbsolutePath& path) const;
  std::vector<Footprint> Footprints(std::string_view boot_id) const;

  // The most recent settings that still bind, if any.
  const Settings* CurrentSettings() const;
};

}  // namespace csi_shim
