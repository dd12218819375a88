#pragma once

#include <functional>
#include <set>

#include "volume/clock.h"
#include "volume/host.h"

namespace csi_shim::test {

// Stands still until someone sleeps.
class SimClock final : public Clock {
 public:
  TimePoint Now() const override { return now_; }
  void Sleep(Duration duration, std::stop_token /*stop*/) override { now_ += duration; }
  void AdvanceTo(TimePoint time) { now_ = std::max(now_, time); }

 private:
  TimePoint now_;
};

// The mount table, the block devices and the boot id.
class SimKernel final : public MountTable, public Host {
 public:
  // Asked before each look at the table.
  std::function<bool()> table_is_unreadable = [] { return false; };
  // The devices that a container has mounted in a namespace of its own.
  std::set<dev_t> held_elsewhere;
  // The devices whose filesystems answer with errors, or not at all.
  std::set<dev_t> broken;
  std::set<dev_t> hung;
  // Breaks a promise on purpose.
  bool calls_every_device_free = false;

  void Mount(dev_t device, const AbsolutePath& path, bool read_only, const AbsolutePath& root = {});
  // The top layer, if there is one.
  void Unmount(const AbsolutePath& path);
  void Reboot();

  // The truth, which never fails.
  const MountList& mounts() const { return mounts_; }
  std::optional<MountEntry> MountAt(const AbsolutePath& path) const;
  bool IsBusy(dev_t device) const;

  Result<std::optional<MountEntry>> Find(const AbsolutePath& path) const override;
  Result<MountList> AtOrUnder(const AbsolutePath& path) const override;
  Result<std::shared_ptr<const MountList>> Around(const MountEntry& /*mount*/) const override {
    return All();
  }
  Result<std::shared_ptr<const MountList>> All() const override;
  std::uint64_t StampAt(const AbsolutePath& path) const override {
    return MountAt(path).value_or(MountEntry()).id;
  }
  Result<std::optional<MountEntry>> ParentOf(const MountEntry& mount) const override;
  NamespaceId OwnNamespace() const override { return 1; }
  Result<std::vector<MountNamespace>> OtherNamespaces(
      std::optional<NamespaceId> only) const override;

  Result<std::string> BootId() const override;
  std::optional<BlockDevice> DeviceOf(const MountEntry& mount) const override;
  DeviceUse UseOf(const BlockDevice& device) const override;
  // No path here is a device file, no disk fails and no process is seen.
  Result<std::optional<RawDevice>> DeviceAt(const AbsolutePath& /*path*/) const override {
    return std::nullopt;
  }
  bool HasVanished(const BlockDevice& /*device*/) const override { return false; }
  std::string FaultOf(dev_t /*number*/) const override { return ""; }
  std::vector<OpenFile> OpenFiles() const override { return {}; }
  std::vector<NamespaceId> OuterNamespaces() const override { return {}; }
  bool SharesOurNamespace(std::string_view /*endpoint*/) const override { return true; }
  Result<std::vector<ProbeAnswer>> Probe(const std::vector<AbsolutePath>& mount_points,
                                         const Call& call) const override;
  Result<std::string> GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                  const Call& call) override;

 private:
  Result<void> OpenTable() const;

  MountList mounts_;
  int last_id_ = 0;
  int boots_ = 1;
};

}  // namespace csi_shim::test
