// The volumes of one machine.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "csi_shim/call.h"
#include "csi_shim/result.h"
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

  // Read from the disk, so it covers every process and survives any crash.
  Result<InUseReport> VolumesInUse() const;

 private:
  struct Impl;
  explicit Node(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace csi_shim
