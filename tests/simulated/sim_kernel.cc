#include "simulated/sim_kernel.h"

#include <algorithm>

#include "model/mount_index.h"

namespace csi_shim::test {

void SimKernel::Mount(dev_t device, const AbsolutePath& path, bool read_only,
                      const AbsolutePath& root) {
  mounts_.push_back({.id = ++last_id_,
                     .parent_id = MountAt(path).value_or(MountEntry()).id,
                     .device = device,
                     .root = root,
                     .mount_point = path,
                     .read_only = read_only});
}

void SimKernel::Unmount(const AbsolutePath& path) {
  const auto top = MountAt(path);
  if (!top) return;
  std::erase_if(mounts_, [&](const MountEntry& mount) { return mount.id == top->id; });
  // A fresh mount starts a fresh filesystem.
  if (!IsBusy(top->device)) broken.erase(top->device);
}

void SimKernel::Vanish(dev_t device) {
  ++losses_[device];
  held_elsewhere.erase(device);
  open_elsewhere.erase(device);
}

void SimKernel::Reboot() {
  mounts_.clear();
  held_elsewhere.clear();
  open_elsewhere.clear();
  broken.clear();
  hung.clear();
  ++boots_;
}

std::optional<MountEntry> SimKernel::MountAt(const AbsolutePath& path) const {
  const auto top = std::find_if(mounts_.rbegin(), mounts_.rend(),
                                [&](const MountEntry& mount) { return mount.mount_point == path; });
  if (top == mounts_.rend()) return std::nullopt;
  return *top;
}

bool SimKernel::IsBusy(dev_t device) const {
  return IsHeld(device) || std::ranges::count(mounts_, device, &MountEntry::device) > 0;
}

Result<void> SimKernel::OpenTable() const {
  if (table_is_unreadable()) return Retry("the mount table cannot be read");
  return {};
}

Result<std::optional<MountEntry>> SimKernel::Find(const AbsolutePath& path) const {
  CSI_TRY(OpenTable());
  return MountAt(path);
}

Result<MountList> SimKernel::AtOrUnder(const AbsolutePath& path) const {
  CSI_TRY(OpenTable());
  MountList found;
  std::ranges::copy_if(mounts_, std::back_inserter(found), [&](const MountEntry& mount) {
    return mount.mount_point.IsAtOrUnder(path);
  });
  return found;
}

Result<std::shared_ptr<const MountIndex>> SimKernel::All() const {
  CSI_TRY(OpenTable());
  return std::make_shared<const MountIndex>(mounts_);
}

Result<std::optional<MountEntry>> SimKernel::ParentOf(const MountEntry& mount) const {
  CSI_TRY(OpenTable());
  const auto parent = std::ranges::find(mounts_, mount.parent_id, &MountEntry::id);
  return parent == mounts_.end() ? std::nullopt : std::optional(*parent);
}

Result<MountNamespaces> SimKernel::OtherNamespaces(std::optional<NamespaceId> /*only*/) const {
  CSI_TRY(OpenTable());
  MountNamespace container = {.id = 2, .pid = 4242, .command = "container"};
  if (calls_every_device_free) return MountNamespaces();
  for (const dev_t device : held_elsewhere) {
    container.mounts.push_back(
        {.device = device, .mount_point = AbsolutePath() / "data", .fs_type = "btrfs"});
  }
  return MountNamespaces{{container}};
}

Result<std::string> SimKernel::BootId() const { return fmt::format("boot-{}", boots_); }

Result<std::uint64_t> SimKernel::SequenceOf(dev_t device) const {
  if (device_is_unreadable()) return OsError("reading", "sysfs", EMFILE).As(ErrorCode::kRetry);
  return 1 + (losses_.contains(device) ? losses_.at(device) : 0);
}

Result<std::vector<BlockDevice>> SimKernel::DisksOf(const MountEntry& mount) const {
  const std::uint64_t sequence = CSI_TRY(SequenceOf(mount.device));
  return std::vector{BlockDevice{mount.device, sequence}};
}

Result<bool> SimKernel::HasVanished(const BlockDevice& device) const {
  return device.sequence != 0 && CSI_TRY(SequenceOf(device.number)) != device.sequence;
}

Result<bool> SimKernel::IsOpenExclusively(const BlockDevice& device) const {
  return !CSI_TRY(HasVanished(device)) && IsBusy(device.number) && !calls_every_device_free;
}

OpenFiles SimKernel::ListOpenFiles() const {
  if (device_is_unreadable()) return {.gap = "/proc cannot be read"};
  OpenFiles files;
  for (const dev_t device : open_elsewhere) {
    if (!calls_every_device_free)
      files.found.push_back({4243, "process 4243", "has a file open", device, /*mount_id=*/-1});
  }
  return files;
}

Result<std::vector<ProbeAnswer>> SimKernel::Probe(const std::vector<AbsolutePath>& mount_points,
                                                  const Call& /*call*/) const {
  std::vector<ProbeAnswer> answers;
  for (const AbsolutePath& path : mount_points) {
    const dev_t device = MountAt(path).value_or(MountEntry()).device;
    answers.push_back({hung.contains(device), broken.contains(device) ? ENOTCONN : 0, device});
  }
  return answers;
}

Result<std::string> SimKernel::GiveToGroup(const AbsolutePath& /*mount_point*/, gid_t /*group*/,
                                           const Call& /*call*/) {
  return "";  // Volumes here have no files.
}

}  // namespace csi_shim::test
