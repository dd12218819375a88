#include "loop_driver/presence.h"

#include <algorithm>

#include "model/mount_index.h"
#include "os/block_devices.h"
#include "os/resolve_path.h"

namespace csi_shim::loop {

Result<Presence> Presence::Of(const Volume& volume, const MountTable& mounts) {
  Presence presence(volume, mounts);
  if (volume.backing() == Backing::kDirectory) {
    CSI_TRY(presence.LocateDirectory());
    return presence;
  }
  presence.devices_ = CSI_TRY(LoopTable().BackedBy(volume.storage()));
  if (const auto device = presence.Device()) presence.filesystem_ = device->number;
  return presence;
}

Result<void> Presence::LocateDirectory() {
  const AbsolutePath data = CSI_TRY(ResolvePath(volume_.storage().str()));
  for (AbsolutePath above = data;; above = above.Parent()) {
    if (const auto mount = CSI_TRY(mounts_->Find(above))) {
      filesystem_ = mount->device;
      root_ = above == data ? mount->root : mount->root / data.RelativeTo(above);
      return {};
    }
    if (above.IsRoot()) return Failed("the mount table does not show what holds {}", data);
  }
}

Result<LoopDevice> Presence::Device() const {
  const auto found = std::ranges::find(devices_, false, &LoopDevice::read_only);
  if (found != devices_.end()) return *found;
  return Refused("volume {} is not attached", volume_.name()).WithHint("attach it first");
}

bool Presence::Shows(const MountEntry& mount) const {
  return mount.device == filesystem_ && mount.root.IsAtOrUnder(root_);
}

Result<std::optional<MountEntry>> Presence::MountAt(const AbsolutePath& path) const {
  auto top = CSI_TRY(mounts_->Find(path));
  if (!top || Shows(*top)) return top;
  const auto device = top->fs_type.ends_with("tmpfs") ? CSI_TRY(BlockDeviceAt(path)) : std::nullopt;
  if (device && std::ranges::count(devices_, *device, &LoopDevice::number) > 0) return top;
  return std::nullopt;
}

Result<std::optional<MountEntry>> Presence::AnyMount() const {
  const auto table = CSI_TRY(mounts_->All());
  for (const MountEntry& mount : *table) {
    if (!Shows(mount)) continue;
    auto top = CSI_TRY(mounts_->Find(mount.mount_point));
    if (top && Shows(*top)) return top;
  }
  return std::nullopt;
}

Result<std::vector<Use>> Presence::LiveUses() const {
  auto uses = CSI_TRY(volume_.ReadUses());
  std::vector<Use> live;
  for (Use& use : uses) {
    const bool is_live = use.block && !use.is_target ? filesystem_.has_value()
                                                     : CSI_TRY(MountAt(use.path)).has_value();
    if (is_live) live.push_back(std::move(use));
  }
  return live;
}

Result<void> Presence::CheckUnmounted() const {
  const auto still_at = [&](const AbsolutePath& path) {
    return Refused("volume {} is still mounted at {}", volume_.name(), path);
  };
  const auto table = CSI_TRY(mounts_->All());
  for (const MountEntry& mount : *table) {
    if (Shows(mount)) return still_at(mount.mount_point);
  }
  // A bound device node does not hold its device, and would come to show the number's next owner.
  const auto uses = CSI_TRY(LiveUses());
  const auto target = std::ranges::find(uses, true, &Use::is_target);
  if (target != uses.end()) return still_at(target->path);
  return {};
}

}  // namespace csi_shim::loop
