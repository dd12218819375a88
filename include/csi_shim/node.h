// The volumes of one machine.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "csi_shim/call.h"
#include "csi_shim/log.h"
#include "csi_shim/result.h"
#include "csi_shim/status.h"
#include "csi_shim/volume.h"

namespace csi_shim {

// Tells an attach layer, in this process only, when a device is needed. Both calls run under the
// volume's lock, so they must not operate on that volume, and both may repeat. They must not throw.
// After a crash, ask Node::VolumesInUse.
class InUseListener {
 public:
  virtual ~InUseListener() = default;
  // The record is durable and the driver has not been called. An error aborts the stage.
  virtual Result<void> OnInUse(const VolumeId& volume) = 0;
  // The record's removal is durable, and the device may be detached.
  virtual void OnFree(const VolumeId& volume) = 0;
};

struct NodeOptions {
  std::string root = "/var/lib/csi-shim";
  // The sockets of drivers, by name. Any other driver is looked for under the root.
  std::map<std::string, Endpoints> drivers;
  // Where FlexVolume drivers, named "vendor/name", live. Empty: kubelet's directory.
  std::string flex_directory;
  std::shared_ptr<InUseListener> listener;
  // Gives the secrets of a volume whose options name no path for them. It must not throw.
  std::function<Result<StringMap>(const VolumeId& volume, SecretsUse use)> secrets;
  // Change volumes although a kubelet is running on the root.
  bool ignore_kubelet = false;
  // Whose its targets are: "manual/" and a name, which no other owner can then unmount. By default
  // they are the commands'. The daemon leaves both alone.
  std::string owner = "manual";
  // Gives the secrets of one target's publish, unless the target's options name a path for them.
  // They take the place of the volume's. It must not throw.
  std::function<Result<StringMap>(const VolumeId& volume, const std::string& target)>
      publish_secrets = nullptr;
  // Called on the thread of the operation. Without it nothing is logged.
  LogSink log = nullptr;
};

// Every operation is idempotent, and safe beside other threads, other Nodes, the csi-shim command
// and its daemon on the same root. Destroying a Node leaves every mount in place.
class __attribute__((visibility("default"))) Node {
 public:
  // Writes nothing and dials no driver.
  static Result<Node> Open(const NodeOptions& options);

  Node(Node&& other) noexcept;
  Node& operator=(Node&& other) noexcept;
  ~Node();

  // Records the volume, then has the driver stage it. Gives the staging path. Never attaches.
  Result<std::string> MountDevice(const VolumeId& volume, const VolumeOptions& options = {},
                                  const Call& call = {}) const;
  // Undoes a stage from the vol_data.json beside the path. With no record and no mount it succeeds.
  Result<void> UnmountDevice(const std::string& staging_path, const Call& call = {}) const;
  // Where MountDevice stages a volume, which is what undoes one that ended in kRetry.
  Result<std::string> StagingPath(const VolumeId& volume) const;

  // Attaches, stages and publishes, as far as the driver supports each.
  Result<void> Mount(const VolumeId& volume, const std::string& target,
                     const VolumeOptions& options = {}, const TargetOptions& target_options = {},
                     const Call& call = {}) const;
  // Unpublishes, and after the volume's last target undoes the rest of what Mount did.
  Result<void> Unmount(const std::string& target, const Call& call = {}) const;

  // For a host with no attach layer of its own. Detach is refused while the volume is in use.
  Result<void> Attach(const VolumeId& volume, const VolumeOptions& options = {},
                      const Call& call = {}) const;
  Result<void> Detach(const VolumeId& volume, const Call& call = {}) const;

  // One step each, between MountDevice and UnmountDevice.
  Result<void> Publish(const VolumeId& volume, const std::string& target,
                       const VolumeOptions& options = {}, const TargetOptions& target_options = {},
                       const Call& call = {}) const;
  Result<void> Unpublish(const std::string& target, const Call& call = {}) const;

  // Repeating a name creates nothing new. The volume's context and `options` are remembered.
  Result<CreatedVolume> Create(const std::string& driver, const std::string& name,
                               std::optional<std::int64_t> bytes = std::nullopt,
                               const StringMap& parameters = {}, const VolumeOptions& options = {},
                               const Call& call = {}) const;
  // Both are as Create, for a copy. Its size, parameters and options are the source's unless given.
  // `snapshot` is a name or a handle.
  Result<CreatedVolume> Clone(const VolumeId& source, const std::string& name,
                              std::optional<std::int64_t> bytes = std::nullopt,
                              const StringMap& parameters = {}, const VolumeOptions& options = {},
                              const Call& call = {}) const;
  Result<CreatedVolume> Restore(const std::string& driver, const std::string& snapshot,
                                const std::string& name,
                                std::optional<std::int64_t> bytes = std::nullopt,
                                const StringMap& parameters = {}, const VolumeOptions& options = {},
                                const Call& call = {}) const;

  // Syncs the volume if it is mounted, and waits until the snapshot is ready, which only the
  // deadline or the stop token of `call` cuts short. Repeating a name takes nothing new.
  Result<SnapshotInfo> CreateSnapshot(const VolumeId& volume, const std::string& name,
                                      const StringMap& parameters = {},
                                      const VolumeOptions& options = {},
                                      const Call& call = {}) const;
  Result<void> DeleteSnapshot(const std::string& driver, const std::string& snapshot,
                              const VolumeOptions& options = {}, const Call& call = {}) const;
  // Those that were taken on this root, oldest first.
  Result<std::vector<SnapshotInfo>> ListSnapshots() const;

  // Makes Delete refuse, or takes that back.
  Result<void> Protect(const VolumeId& volume, bool is_protected = true,
                       const Call& call = {}) const;

  // Deletes the volume's data. Refused while it is in use, attached to any node, or protected.
  Result<void> Delete(const VolumeId& volume, const VolumeOptions& options = {},
                      const Call& call = {}) const;
  // Grows the storage, then the filesystem.
  Result<ExpandOutcome> Expand(const VolumeId& volume, std::int64_t bytes,
                               const VolumeOptions& options = {}, const Call& call = {}) const;
  // Asks the driver, of a volume that is staged or published.
  Result<VolumeStats> Stats(const VolumeId& volume, const Call& call = {}) const;

  // These three read the disk, so they cover every process and survive any crash.
  Result<InUseReport> VolumesInUse() const;
  // Every volume that has an attachment, a stage or a target, however uncertain.
  Result<std::vector<VolumeInfo>> List() const;
  // One that this node knows nothing of has none of those.
  Result<VolumeInfo> Inspect(const VolumeId& volume) const;

 private:
  struct Impl;
  explicit Node(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace csi_shim
