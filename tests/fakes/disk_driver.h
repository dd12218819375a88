#pragma once

#include "fakes/scripted_driver.h"
#include "fakes/storages.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// A driver of real storage that is as trusting as most: it takes the first free loop number, binds
// the staging path without a look, unmounts whatever is on top and detaches when it is told to. It
// needs root. Thread-safe, but for Create.
class DiskDriver {
 public:
  static constexpr std::size_t kLabelSize = 4096;

  DiskDriver(const Sandbox& sandbox, const std::string& name, bool stages);
  ~DiskDriver();

  ScriptedDriver& scripted() { return scripted_; }
  // What it does with a call, for a script to wrap.
  Script Acting();

  // A filesystem with a canary, or a raw disk whose first kLabelSize bytes are its handle and
  // zeros.
  void Create(const std::string& volume, const Storage& storage);
  AbsolutePath ImageOf(const std::string& volume, int disk = 0) const;
  // Such as "/dev/loop3", or "" if it is not attached.
  std::string DeviceOf(const std::string& volume) const;
  // As `losetup --detach` does, so a device that is mounted goes with its last mount.
  void DetachDevice(const std::string& volume) const;
  // Gives the volume's first disk that loop device, as soon as it is free.
  void AttachAs(const std::string& volume, const std::string& device) const;
  // For before the sandbox's reboot.
  void DetachAll() const;

  // Attaches the volume and mounts it at `path` while `look` runs.
  void Inspect(const std::string& volume, const AbsolutePath& path,
               const std::function<void()>& look) const;
  // Runs a script of the kind that a Storage has. It fails if a disk is not attached.
  Reply RunScript(const std::string& volume, const std::string& script,
                  const AbsolutePath& path = {}) const;

 private:
  Reply Perform(const DriverCall& call);
  Reply Mount(const DriverCall& call, const AbsolutePath& path);
  Reply Attach(const std::string& volume) const;
  void Detach(const std::string& volume) const;

  const Sandbox& sandbox_;
  AbsolutePath images_;
  std::map<std::string, Storage> storages_;
  ScriptedDriver scripted_;
};

// The handle of the volume that `path` shows, from its canary or its label. Empty if none.
std::string LabelAt(const AbsolutePath& path);

}  // namespace csi_shim::test
