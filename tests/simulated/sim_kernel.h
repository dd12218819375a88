#pragma once

#include <functional>
#include <set>

#include "model/clock.h"
#include "model/host.h"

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
  // Those of which a process has a file open, through a mount that is in no table.
  std::set<dev_t> open_elsewhere;
  // Asked before each look at a device or at the processes.
  std::function<bool()> device_is_unreadable = [] { return false; };
  // The devices whose filesystems answer with errors, or not at all.
  std::set<dev_t> broken;
  std::set<dev_t> hung;
  // Breaks a promise on purpose.
  bool calls_every_device_free = false;

  void Mount(dev_t device, const AbsolutePath& path, bool read_only, const AbsolutePath& root = {});
  // The top layer, if there is one.
  void Unmount(const AbsolutePath& path);
  void Reboot();
  // Its disk goes, so that its holders have nothing, and the next to have that number is another.
  void Vanish(dev_t device);

  // The truth, which never fails.
  const MountList& mounts() const { return mounts_; }
  std::optional<MountEntry> MountAt(const AbsolutePath& path) const;
  bool IsHeld(dev_t device) const {
    return held_elsewhere.contains(device) || open_elsewhere.contains(device);
  }
  bool IsBusy(dev_t device) const;

  Result<std::optional<MountEntry>> Find(const AbsolutePath& path) const override;
  Result<MountList> AtOrUnder(const AbsolutePath& path) const override;
  Result<std::shared_ptr<const MountIndex>> Around(const MountEntry& /*mount*/) const override {
    return All();
  }
  Result<std::shared_ptr<const MountIndex>> All() const override;
  std::uint64_t StampAt(const AbsolutePath& path) const override {
    return MountAt(path).value_or(MountEntry()).id;
  }
  Result<std::optional<MountEntry>> ParentOf(const MountEntry& mount) const override;
  NamespaceId OwnNamespace() const override { return 1; }
  Result<MountNamespaces> OtherNamespaces(std::optional<NamespaceId> only) const override;

  Result<std::string> BootId() const override;
  Result<std::vector<BlockDevice>> DisksOf(const MountEntry& mount) const override;
  Result<bool> IsOpenExclusively(const BlockDevice& device) const override;
  Result<bool> HasVanished(const BlockDevice& device) const override;
  OpenFiles ListOpenFiles() const override;
  // Every volume here is a filesystem on a whole disk.
  Result<FilesystemInstance> InstanceOf(const MountEntry&, const AbsolutePath&) const override {
    return FilesystemInstance();
  }
  Result<Life> LifeOf(dev_t, std::string_view) const override { return Life::kUnprovable; }
  Result<std::optional<RawDevice>> DeviceAt(const AbsolutePath&) const override {
    return std::nullopt;
  }
  Result<std::vector<BlockDevice>> ListDisks() const override { return std::vector<BlockDevice>(); }
  Result<std::map<std::string, dev_t>> PartitionsOf(dev_t) const override {
    return std::map<std::string, dev_t>();
  }
  Result<std::string> FaultOf(dev_t) const override { return ""; }
  Result<bool> LiesIn(const OpenFile&, const AbsolutePath&) const override { return true; }
  std::vector<NamespaceId> OuterNamespaces() const override { return {}; }
  NamespaceId NamespaceOfDriver(std::string_view /*endpoint*/) const override { return 1; }
  Result<std::vector<ProbeAnswer>> Probe(const std::vector<AbsolutePath>& mount_points,
                                         const Call& call) const override;
  Result<std::string> GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                  const Call& call) override;

 private:
  Result<void> OpenTable() const;

  Result<std::uint64_t> SequenceOf(dev_t device) const;

  MountList mounts_;
  std::map<dev_t, std::uint64_t> losses_;
  int last_id_ = 0;
  int boots_ = 1;
};

}  // namespace csi_shim::test
