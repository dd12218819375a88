#pragma once

#include <memory>
#include <string>

#include "flex/executable.h"
#include "model/driver.h"
#include "model/host.h"
#include "model/layout.h"
#include "model/mount_table.h"

namespace csi_shim::flex {

// The machine that a driver works on. What it refers to must outlive every Adapter.
struct Machine {
  const Layout& layout;
  const MountTable& mounts;
  Host& host;
  std::string node_name;
};

// A FlexVolume driver behind the ports. It makes the calls that kubelet makes, and does what
// kubelet does for one that is not supported, except to format.
class Adapter final : public Driver, public Attacher, public Provisioner {
 public:
  Adapter(std::shared_ptr<Executable> executable, Machine machine)
      : executable_(std::move(executable)), machine_(std::move(machine)) {}

  // The executable's path.
  std::string endpoint() const override;
  DriverTraits traits() const override;
  Result<void> CheckSupports(const VolumeId& volume, const VolumeOptions& options) const override;

  Result<void> Stage(const VolumeRequest& request, const AbsolutePath& staging,
                     const Call& call) override;
  Result<void> Unstage(const VolumeId& volume, const AbsolutePath& staging,
                       const Call& call) override;
  Result<void> Publish(const VolumeRequest& request, const VolumePaths& target,
                       const Call& call) override;
  Result<void> Unpublish(const VolumeId& volume, const AbsolutePath& target,
                         const Call& call) override;
  Result<VolumeStats> Stats(const VolumeId& volume, const VolumePaths& where,
                            const Call& call) override;
  Result<void> ExpandFilesystem(const VolumeRequest& request, const VolumePaths& where,
                                std::int64_t bytes, const Call& call) override;

  Result<NodeInfo> ThisNode(const Call& call) override;
  // The publish context has one key, "device".
  Result<StringMap> Attach(const VolumeRequest& request, const std::string& node_id,
                           const Call& call) override;
  Result<void> Detach(const VolumeId& volume, const std::string& node_id, const Secrets& secrets,
                      const Call& call) override;
  Result<std::map<std::string, bool>> AreAttached(const std::vector<VolumeRequest>& volumes,
                                                  const std::string& node_id,
                                                  const Call& call) override;

  Result<NewVolume> Create(const VolumeRequest& request, const StorageRequest& storage,
                           const Call& call) override;
  Result<void> Delete(const VolumeId& volume, const Secrets& secrets, const Call& call) override;
  Result<std::optional<Growth>> ExpandStorage(const VolumeRequest& request, std::int64_t bytes,
                                              const Call& call) override;

 private:
  Result<void> Mount(const VolumeRequest& request, const VolumePaths& target, const Call& call);
  Result<void> Unmount(const std::string& command, const AbsolutePath& path, const Call& call);
  // The size of the filesystem that is mounted there, or zero.
  Result<std::int64_t> SizeAt(const AbsolutePath& path, const Call& call) const;

  std::shared_ptr<Executable> executable_;
  Machine machine_;
};

}  // namespace csi_shim::flex
