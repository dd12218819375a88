// All that the disk says about one volume.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "csi_shim/volume.h"
#include "model/identity.h"
#include "model/record.h"
#include "model/request.h"

namespace csi_shim {

// What a request chose, for later requests to inherit.
struct Settings {
  VolumeId volume;
  VolumeOptions options;
  Endpoints endpoints;  // The controller's only when it is separate.

  friend bool operator==(const Settings&, const Settings&) = default;
};

// What a create asked for and was told.
struct CreationRecord {
  Settings settings;
  std::optional<std::string> name;
  std::optional<std::int64_t> bytes;  // As the driver last gave it.
  // A node must match all the segments of one of these. Unset, any node will do.
  std::optional<std::vector<StringMap>> topology;
  StringMap parameters;  // For its copies. Secrets in them are masked.
  bool is_protected = false;

  friend bool operator==(const CreationRecord&, const CreationRecord&) = default;
};

struct AttachmentBody {
  Settings settings;
  Ownership ownership;
  std::string node_id;
  bool read_only = false;

  friend bool operator==(const AttachmentBody&, const AttachmentBody&) = default;
};

struct StageBody {
  Settings settings;
  Ownership ownership;

  friend bool operator==(const StageBody&, const StageBody&) = default;
};

struct TargetBody {
  VolumeId volume;
  AbsolutePath path;
  std::string owner{kManualOwner};
  TargetOptions options;

  friend bool operator==(const TargetBody&, const TargetBody&) = default;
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

struct Target : RecordOf<TargetBody> {
  std::optional<PodUse> pod;  // Set when the record is a kubelet's, and we have none.

  bool IsSealed() const { return body && body->options.seal == true; }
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

  Stored<VolumeId> vol_data;
  RecordOf<AttachmentBody> attachment;
  // It lasts while there is a vol_data.json or a target. Its phase is kAbsent without the former.
  // If it is damaged, it has the body that errs on the safe side.
  RecordOf<StageBody> stage;
  std::vector<Target> targets;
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
  bool HasRecords() const { return vol_data.Exists() || attachment.Exists() || !targets.empty(); }
  bool StageIsPinned() const {
    return vol_data.Exists() && stage.body && stage.body->ownership.pinned;
  }
  // A damaged record may have said so.
  bool AttachmentIsPinned() const {
    return attachment.body ? attachment.body->ownership.pinned : attachment.Exists();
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
