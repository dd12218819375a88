// The ports behind which drivers stand. All are thread-safe. In their errors kRetry means that the
// call may still take effect; AfterFailedCall in planner.h judges the rest. Messages can quote the
// driver, so the mounter redacts them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/path.h"
#include "base/time.h"
#include "csi_shim/status.h"
#include "csi_shim/volume.h"
#include "model/secrets.h"

namespace csi_shim {

// A volume and the way it is to be used, with every default filled in.
struct VolumeRequest {
  VolumeId volume;
  bool block = false;
  std::string fs_type;
  std::vector<std::string> mount_flags;
  AccessMode access_mode = AccessMode::kReadWriteOnce;  // Each service maps it as it must.
  std::optional<std::uint32_t> mount_group;
  bool read_only = false;
  StringMap context;
  StringMap publish_context;
  Secrets secrets;
};

// Where a volume can be found on this node.
struct VolumePaths {
  AbsolutePath path;                    // A target, or the staging path.
  std::optional<AbsolutePath> staging;  // Unset for a driver that does not stage.
};

struct DriverTraits {
  bool stages = false;
  bool reports_stats = false;
  bool reports_health = false;
  bool expands = false;
  bool has_multi_writer = false;  // Knows the SINGLE_NODE_*_WRITER modes.
  bool applies_group = false;     // Takes mount_group, so we walk no files.
};

struct NodeInfo {
  std::string id;
  std::int64_t max_volumes = 0;  // Zero means no limit.
  StringMap topology;
};

// A driver's work on this node.
class Driver {
 public:
  virtual ~Driver() = default;

  // What records keep to find this driver again.
  virtual std::string endpoint() const = 0;
  virtual DriverTraits traits() const = 0;
  // kUsage for a volume or an option that its protocol cannot carry. Makes no call.
  virtual Result<void> CheckSupports(const VolumeId& /*volume*/,
                                     const VolumeOptions& /*options*/) const {
    return {};
  }

  // The segments of the place where this node is.
  virtual Result<StringMap> Topology(const Call& /*call*/) { return StringMap(); }

  virtual Result<void> Stage(const VolumeRequest& request, const AbsolutePath& staging,
                             const Call& call) = 0;
  virtual Result<void> Unstage(const VolumeId& volume, const AbsolutePath& staging,
                               const Call& call) = 0;
  virtual Result<void> Publish(const VolumeRequest& request, const VolumePaths& target,
                               const Call& call) = 0;
  virtual Result<void> Unpublish(const VolumeId& volume, const AbsolutePath& target,
                                 const Call& call) = 0;
  virtual Result<VolumeStats> Stats(const VolumeId& volume, const VolumePaths& where,
                                    const Call& call) = 0;
  // Only for a driver that reports health.
  virtual Result<VolumeCondition> Health(const VolumeId& /*volume*/, const VolumePaths& /*where*/,
                                         const Call& /*call*/) {
    return VolumeCondition();
  }
  // Grows the filesystem. FAILED_PRECONDITION means that it cannot while the volume is staged.
  virtual Result<void> ExpandFilesystem(const VolumeRequest& request, const VolumePaths& where,
                                        std::int64_t bytes, const Call& call) = 0;
};

// Brings a volume to this node and takes it away.
class Attacher {
 public:
  virtual ~Attacher() = default;

  virtual Result<NodeInfo> ThisNode(const Call& call) = 0;
  // Gives the publish context.
  virtual Result<StringMap> Attach(const VolumeRequest& request, const std::string& node_id,
                                   const Call& call) = 0;
  virtual Result<void> Detach(const VolumeId& volume, const std::string& node_id,
                              const Secrets& secrets, const Call& call) = 0;
  // Whether each volume is attached to the node, by handle. One with no verdict is left out.
  virtual Result<std::map<std::string, bool>> AreAttached(const std::vector<VolumeRequest>& volumes,
                                                          const std::string& node_id,
                                                          const Call& call) = 0;
};

// What a create asks for, beside the name and the options.
struct StorageRequest {
  std::optional<std::int64_t> bytes;
  StringMap parameters;
  StringMap topology;  // Where the volume must be accessible. Empty stands for this node.
  // What it is a copy of, by its handle. One at most is set.
  std::optional<std::string> source_volume;
  std::optional<std::string> source_snapshot;
  bool protects = false;

  bool IsCopy() const { return source_volume || source_snapshot; }
};

struct NewVolume {
  std::string handle;
  std::int64_t bytes = 0;  // Zero if the driver does not say.
  StringMap context;
  std::vector<StringMap> topology;  // Empty if it is accessible everywhere.
};

struct ControllerTraits {
  bool has_topology = false;
  bool expands_only_offline = false;
  bool takes_snapshots = false;
  bool clones = false;
};

struct Growth {
  std::int64_t bytes = 0;
  bool needs_node_expansion = false;
};

// Makes, copies, grows and deletes storage.
class Provisioner {
 public:
  virtual ~Provisioner() = default;

  virtual std::string endpoint() const = 0;
  virtual ControllerTraits controller_traits() const { return {}; }

  // The request's handle is the name to create.
  virtual Result<NewVolume> Create(const VolumeRequest& request, const StorageRequest& storage,
                                   const Call& call) = 0;
  virtual Result<void> Delete(const VolumeId& volume, const Secrets& secrets, const Call& call) = 0;
  // These two are only for a driver that takes snapshots. The first fills in what the driver says
  // of the snapshot that has that name and volume, and takes it if there is none.
  virtual Result<SnapshotInfo> CreateSnapshot(const SnapshotInfo& snapshot,
                                              const StringMap& /*parameters*/,
                                              const Secrets& /*secrets*/, const Call& /*call*/) {
    return snapshot;
  }
  virtual Result<void> DeleteSnapshot(const std::string& /*handle*/, const Secrets& /*secrets*/,
                                      const Call& /*call*/) {
    return {};
  }

  // The nodes that have the volume attached. None if the driver cannot tell.
  virtual Result<std::vector<std::string>> NodesOf(const VolumeId& /*volume*/,
                                                   const Call& /*call*/) {
    return std::vector<std::string>();
  }
  // Nothing if the driver has no such step.
  virtual Result<std::optional<Growth>> ExpandStorage(const VolumeRequest& request,
                                                      std::int64_t bytes, const Call& call) = 0;
};

struct DriverQuery {
  std::string name;
  Endpoints asked;           // What the caller named. These win.
  Endpoints recorded;        // What the volume's records remember.
  bool is_kubelets = false;  // Then the plugin that is registered comes before any other.
};

// Finds a driver that is alive and answers to the name. kRetry if none is reachable, kRefused if
// the socket is another driver's.
class DriverSource {
 public:
  virtual ~DriverSource() = default;

  virtual Result<std::shared_ptr<Driver>> FindDriver(const DriverQuery& query,
                                                     const Call& call) = 0;
  // Null for a driver that does not attach.
  virtual Result<std::shared_ptr<Attacher>> FindAttacher(const DriverQuery& query,
                                                         const Call& call) = 0;
  // Null for a driver with no controller.
  virtual Result<std::shared_ptr<Provisioner>> FindProvisioner(const DriverQuery& query,
                                                               const Call& call) = 0;
};

}  // namespace csi_shim
