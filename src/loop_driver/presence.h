#pragma once

#include <optional>
#include <vector>

#include "loop_driver/loop_device.h"
#include "loop_driver/volume.h"
#include "model/mount_table.h"

namespace csi_shim::loop {

// Where one volume is on this machine, according to the kernel. Made anew for each call.
class Presence {
 public:
  static Result<Presence> Of(const Volume& volume, const MountTable& mounts);

  const Volume& volume() const { return volume_; }
  const MountTable& mounts() const { return *mounts_; }
  const std::vector<LoopDevice>& devices() const { return devices_; }
  // The writable loop device. kRefused if the volume is not attached.
  Result<LoopDevice> Device() const;

  // Whether `mount` shows the volume's filesystem, or a part of it.
  bool Shows(const MountEntry& mount) const;
  // The top mount at `path`, if that is the volume's filesystem or one of its devices.
  Result<std::optional<MountEntry>> MountAt(const AbsolutePath& path) const;

  // One that shows the volume's filesystem and is not covered, if this namespace has any.
  Result<std::optional<MountEntry>> AnyMount() const;

  // The notes that the kernel bears out. Staging a raw block volume mounts nothing, so such a note
  // counts for as long as the volume is attached.
  Result<std::vector<Use>> LiveUses() const;
  // kRefused, naming the path, if the volume is mounted in this namespace.
  Result<void> CheckUnmounted() const;

 private:
  Presence(Volume volume, const MountTable& mounts)
      : volume_(std::move(volume)), mounts_(&mounts) {}

  Result<void> LocateDirectory();

  Volume volume_;
  const MountTable* mounts_;
  std::vector<LoopDevice> devices_;
  // How the mount table names the volume's files.
  std::optional<dev_t> filesystem_;
  AbsolutePath root_;
};

}  // namespace csi_shim::loop
