// A temporary directory for one test, and plain ways to set up and look at files and mounts.
// Whatever fails here throws, which ends the test.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"

namespace csi_shim::test {

// A tmpfs of its own, so that unmounting it is all the clean-up, and nothing is ever deleted
// through a mount. Loop devices on files inside it are detached too.
class Sandbox {
 public:
  Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  const AbsolutePath& path() const { return path_; }
  AbsolutePath operator/(std::string_view relative) const { return path_ / relative; }

  // Such as "/dev/loop3", for each loop device whose file is inside.
  std::vector<std::string> LoopDevices() const;

  // Loop numbers are the machine's. A device file that one test leaves bound after a detach would
  // hold the next test's disk that gets the number. So tests that leave one, and those that take
  // any free number, wait for their turn, which lasts as long as their process. It fails for a test
  // that has a device already, since the test whose turn it is may be waiting for that number.
  void AwaitTurnAtLoopNumbers() const;

  // Drops every mount inside, detaches the loop devices and changes the boot id.
  void Reboot();

 private:
  void DetachLoopDevices() const;

  AbsolutePath path_;
  int reboots_ = 0;
};

// Both make missing parents.
void MakeDirectory(const AbsolutePath& path);
void WriteText(const AbsolutePath& path, std::string_view content);

std::string ReadText(const AbsolutePath& path);
bool Exists(const AbsolutePath& path);
// Everything but directories below `directory`, as sorted relative paths.
std::vector<std::string> FilesUnder(const AbsolutePath& directory);

// Both make the mount point if it is missing.
void BindMount(const AbsolutePath& source, const AbsolutePath& target, bool read_only = false);
void MountTmpfs(const AbsolutePath& target, const std::string& options = "");
// Detaches the top layer.
void Unmount(const AbsolutePath& target);

// The mount point of every mount at or below `path`, oldest first, straight from the kernel.
std::vector<std::string> MountsUnder(const AbsolutePath& path);
std::size_t LayersAt(const AbsolutePath& path);

}  // namespace csi_shim::test
