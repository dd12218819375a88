#pragma once

#include "model/host.h"
#include "os/block_devices.h"
#include "os/mount_prober.h"
#include "os/open_files.h"

namespace csi_shim {

// The machine that we run on.
class SystemHost final : public Host {
 public:
  Result<std::string> BootId() const override;
  Result<std::vector<BlockDevice>> DisksOf(const MountEntry& mount) const override {
    return sysfs::DisksOf(mount);
  }
  Result<FilesystemInstance> InstanceOf(const MountEntry& mount,
                                        const AbsolutePath& path) const override {
    return sysfs::InstanceOf(mount, path);
  }
  Result<Life> LifeOf(dev_t filesystem, std::string_view token) const override {
    return sysfs::LifeOf(filesystem, token);
  }
  Result<bool> IsOpenExclusively(const BlockDevice& device) const override {
    return sysfs::IsOpenExclusively(device);
  }
  Result<std::optional<RawDevice>> DeviceAt(const AbsolutePath& path) const override {
    return sysfs::DeviceAt(path);
  }
  Result<std::vector<BlockDevice>> ListDisks() const override { return sysfs::ListDisks(); }
  Result<std::map<std::string, dev_t>> PartitionsOf(dev_t number) const override {
    return sysfs::PartitionsOf(number);
  }
  Result<bool> HasVanished(const BlockDevice& device) const override {
    return sysfs::HasVanished(device);
  }
  Result<std::string> FaultOf(dev_t number) const override { return sysfs::FaultOf(number); }
  OpenFiles ListOpenFiles() const override { return ReadOpenFiles(); }
  Result<bool> LiesIn(const OpenFile& file, const AbsolutePath& directory) const override {
    return OpenFileLiesIn(file, directory);
  }
  std::vector<NamespaceId> OuterNamespaces() const override;
  NamespaceId NamespaceOfDriver(std::string_view endpoint) const override;
  bool SeesAnother(std::string_view endpoint, const AbsolutePath& path) const override;
  Result<std::vector<ProbeAnswer>> Probe(const std::vector<AbsolutePath>& mount_points,
                                         const Call& call) const override;
  Result<std::string> GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                  const Call& call) override;

 private:
  mutable MountProber prober_;
};

}  // namespace csi_shim
