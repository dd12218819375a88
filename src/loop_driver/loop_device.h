// Loop devices, always found by their backing file: numbers are reused at once.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/path.h"
#include "base/unique_fd.h"
#include "model/mount_table.h"

namespace csi_shim::loop {

struct LoopDevice {
  AbsolutePath path;
  dev_t number = 0;
  bool read_only = false;
};

// Whether this process may attach loop devices and mount filesystems from them.
bool CanUseLoopDevices();

// Scans the machine's loop devices once, when it is first asked.
class LoopTable {
 public:
  Result<std::vector<LoopDevice>> BackedBy(const AbsolutePath& file);

 private:
  struct Row {
    AbsolutePath device;
    std::string backing_file;
  };
  static Result<std::vector<Row>> Scan();

  std::optional<std::vector<Row>> rows_;
};

// A discard punches a hole into the file, so a device of a file with reserved room takes none.
enum class LoopMode { kReadOnly, kThin, kReserved };

// Gives the device of that kind that `file` already has, if there is one. It never takes a number
// whose device file is still bound somewhere, since writes there would reach this file.
Result<LoopDevice> AttachLoopDevice(const MountTable& mounts, const AbsolutePath& file,
                                    LoopMode mode);

// While the result is open, the device stays that of `file`, whoever detaches it.
Result<UniqueFd> PinLoopDevice(const LoopDevice& device, const AbsolutePath& file);

// Names the binds of a device's file, in any namespace. A bind does not claim its device.
Result<std::vector<std::string>> BindsOf(const MountTable& mounts, const AbsolutePath& device);

// kRefused while anyone holds it, and it then stays attached.
Result<void> DetachLoopDevice(const LoopDevice& device, const AbsolutePath& file);

// For after its file was written directly.
Result<void> DropCache(const LoopDevice& device);

// Makes the device as large as its file has become.
Result<void> RefreshCapacity(const LoopDevice& device, const AbsolutePath& file);

// Whether a mount in any namespace, or a program such as mkfs, has claimed it.
Result<bool> IsOpenExclusively(const LoopDevice& device);

}  // namespace csi_shim::loop
