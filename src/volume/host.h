#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/path.h"
#include "base/time.h"
#include "volume/mount_table.h"

namespace csi_shim {

struct BlockDevice {
  dev_t number = 0;
  std::uint64_t sequence = 0;  // Tells apart the disks that had one number. Zero if unknown.

  friend bool operator==(const BlockDevice&, const BlockDevice&) = default;
};

enum class DeviceUse { kFree, kBusy, kUnknown };

// What the kernel shows at a staging path or a target.
enum class MountState {
  kBare,     // Nothing is mounted, and nothing need be.
  kLost,     // The mount that the driver confirmed is gone.
  kMounted,  // As far as we have looked, it works.
  kStacked,  // Mounted more than once, by calls that were never confirmed.
  kBroken,   // Mounted, and answers with errors.
  kHung,     // Mounted, and does not answer.
};

inline bool IsMounted(MountState state) { return state >= MountState::kMounted; }

struct MountHealth {
  MountState state = MountState::kMounted;  // Or kBroken, or kHung.
  int os_error = 0;                         // Why it is broken.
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
  // Whether the block device at or linked from `path` rejects writes. Nothing if there is none.
  virtual Result<std::optional<bool>> IsReadOnlyDevice(const AbsolutePath& path) const = 0;

  // These two enter a filesystem, from a child process that is abandoned when it hangs.

  // One answer for each mount point. One that stays silent for `call.timeout` is hung.
  virtual Result<std::vector<MountHealth>> Probe(const std::vector<AbsolutePath>& mount_points,
                                                 const Call& call) const = 0;
  // Gives every file of the mount to `group`, unless its root shows that this was done.
  virtual Result<void> GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                   const Call& call) = 0;
};

}  // namespace csi_shim
