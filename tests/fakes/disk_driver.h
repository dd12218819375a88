#pragma once

#include "fakes/scripted_driver.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// A driver of loop devices that is as trusting as most drivers of disks: it takes the first free
// number, binds the staging path without a look, unmounts whatever is on top and detaches when it
// is told to. It needs root. Thread-safe.
class DiskDriver {
 public:
  static constexpr std::size_t kLabelSize = 4096;

  DiskDriver(const Sandbox& sandbox, const std::string& name, bool stages);

  ScriptedDriver& scripted() { return scripted_; }
  // What it does with a call, for a script to wrap.
  Script Acting();

  // An ext4 with a canary, or a raw disk whose first kLabelSize bytes are its handle and zeros.
  void Create(const std::string& volume, bool is_raw) const;
  AbsolutePath ImageOf(const std::string& volume) const { return images_ / volume; }
  // Such as "/dev/loop3", or "" if it is not attached.
  std::string DeviceOf(const std::string& volume) const;
  // As `losetup --detach` does, so a device that is mounted goes with its last mount.
  void DetachDevice(const std::string& volume) const;

 private:
  Reply Perform(const DriverCall& call);
  Reply Mount(const DriverCall& call, const AbsolutePath& path);

  AbsolutePath images_;
  ScriptedDriver scripted_;
};

// The handle of the volume that `path` shows, from its canary or its label. Empty if none.
std::string LabelAt(const AbsolutePath& path);

}  // namespace csi_shim::test
