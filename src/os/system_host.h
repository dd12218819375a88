#pragma once

#include "os/mount_prober.h"
#include "volume/host.h"

namespace csi_shim {

// The number of the block device at or linked from `path`. Does not wait for a filesystem.
std::optional<dev_t> BlockDeviceAt(const std::string& path);
// Such as "nvme1n1". Empty if sysfs does not show it.
std::string KernelNameOf(dev_t number);

// The machine that we run on.
class SystemHost final : public Host {
 public:
  Result<std::string> BootId() const override;
  std::optional<BlockDevice> DeviceOf(const MountEntry& mount) const override;
  DeviceUse UseOf(const BlockDevice& device) const override;
  Result<std::optional<RawDevice>> DeviceAt(const AbsolutePath& path) const override;
  bool HasVanished(const BlockDevice& device) const override;
  std::string FaultOf(dev_t number) const override;
  std::vector<OpenFile> OpenFiles() const override;
  std::vector<NamespaceId> OuterNamespaces() const override;
  bool SharesOurNamespace(std::string_view endpoint) const override;
  bool SeesAnother(std::string_view endpoint, const AbsolutePath& path) const override;
  Result<std::vector<ProbeAnswer>> Probe(const std::vector<AbsolutePath>& mount_points,
                                         const Call& call) const override;
  Result<std::string> GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                  const Call& call) override;

 private:
  mutable MountProber prober_;
};

}  // namespace csi_shim
