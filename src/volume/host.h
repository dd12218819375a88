#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/path.h"
#include "base/time.h"
#include "volume/mount_table.h"

namespace csi_shim {

struct BlockDevice {
  dev_t number = 0;
  // Tells apart the disks that had one number. Zero if it is unknown, or no disk is behind it.
  std::uint64_t sequence = 0;

  friend bool operator==(const BlockDevice&, const BlockDevice&) = default;
};

// A block device as a path shows it.
struct RawDevice {
  BlockDevice device;
  bool read_only = false;
};

enum class DeviceUse { kFree, kBusy, kUnknown };

// What the kernel shows at a staging path or a target.
enum class MountState {
  kBare,     // Nothing is mounted, and nothing need be.
  kLost,     // The mount that the driver confirmed is gone.
  kMounted,  // As far as we have looked, it works.
  kStacked,  // By calls that were never confirmed: several layers, or a raw device.
  kBroken,   // Mounted, and answers with errors.
  kHung,     // Mounted, and does not answer.
  kForeign,  // A stranger's mount lies on top, whether or not the volume's is under it.
};

inline bool IsMounted(MountState state) { return state >= MountState::kMounted; }

// What a look inside a filesystem gave.
struct ProbeAnswer {
  bool is_hung = false;
  int os_error = 0;
  dev_t device = 0;  // The filesystem's number, or that of the block device which the path is.
  bool is_deleted = false;
};

// A process's or the kernel's hold on a file.
struct OpenFile {
  pid_t pid = 0;         // Zero for the kernel's.
  std::string holder;    // Such as "process 12 (sleep)" or "/dev/loop3".
  std::string_view how;  // Such as "has its working directory there".
  // For a process's. Of the kernel's only the path is known.
  dev_t filesystem = 0;
  int mount_id = 0;
  std::optional<AbsolutePath> path;
  std::optional<dev_t> block_device;  // Set if the file is one.
};

// What we ask of the machine besides its files and its mount table. Thread-safe.
class Host {
 public:
  virtual ~Host() = default;

  virtual Result<std::string> BootId() const = 0;

  // The block device that holds a mounted filesystem, if one does.
  virtual std::optional<BlockDevice> DeviceOf(const MountEntry& mount) const = 0;
  // Whether a filesystem in any namespace still holds it. One that has vanished is free.
  virtual DeviceUse UseOf(const BlockDevice& device) const = 0;
  // The block device at or linked from `path`, if there is one.
  virtual Result<std::optional<RawDevice>> DeviceAt(const AbsolutePath& path) const = 0;
  // Whether that disk is known to be gone. Its number may be another's by now.
  virtual bool HasVanished(const BlockDevice& device) const = 0;
  // What the kernel holds against the disk that has this number now. Empty if nothing.
  virtual std::string FaultOf(dev_t number) const = 0;

  // Those of every process but ours, and of loop devices, swap and stacked devices. Slow.
  virtual std::vector<OpenFile> OpenFiles() const = 0;
  // The mount namespaces of our ancestors that differ from ours. None when we are in the host's.
  virtual std::vector<NamespaceId> OuterNamespaces() const = 0;
  // Whether the driver at `endpoint` is known to mount in our namespace.
  virtual bool SharesOurNamespace(std::string_view endpoint) const = 0;
  // Whether it is known to find another directory at `path` than we do, or none.
  virtual bool SeesAnother(std::string_view /*endpoint*/, const AbsolutePath& /*path*/) const {
    return false;
  }

  // These two enter a filesystem, from a child process that is abandoned when it hangs.

  // One answer for each mount point. One that stays silent for `call.timeout` is hung.
  virtual Result<std::vector<ProbeAnswer>> Probe(const std::vector<AbsolutePath>& mount_points,
                                                 const Call& call) const = 0;
  // Gives every file of the mount to `group`, unless its root shows that this was done. The
  // answer names the files that refused, and is empty if none did.
  virtual Result<std::string> GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                          const Call& call) = 0;
};

}  // namespace csi_shim
