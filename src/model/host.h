#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/path.h"
#include "base/time.h"
#include "model/mount_table.h"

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
  bool has_no_disk = false;  // So nothing would tell us when another disk takes its number.
};

// One life of a filesystem that has no disk to stand for it. The next one may get its number.
struct FilesystemInstance {
  std::string token;  // Of its entry in sysfs. Empty if it has none.
  // Shared by all files of one btrfs, whose numbers are their subvolumes', or from Linux 5.13 by
  // those of one tmpfs. Zero for any other.
  std::uint64_t files_id = 0;

  bool IsKnownToDifferFrom(const FilesystemInstance& other) const {
    return (!token.empty() && !other.token.empty() && token != other.token) ||
           (files_id != 0 && other.files_id != 0 && files_id != other.files_id);
  }

  friend bool operator==(const FilesystemInstance&, const FilesystemInstance&) = default;
};

enum class Life { kEnded, kAlive, kUnprovable };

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
  ino_t inode = 0;
  std::string link;  // In /proc.
  std::uint64_t files_id = 0;
};

struct OpenFiles {
  std::vector<OpenFile> found;
  std::string gap;  // What could not be read, so that there may be more. Empty if nothing.
};

// What we ask of the machine besides its files and its mount table. An error is the answer
// "unknown". Thread-safe.
class Host {
 public:
  virtual ~Host() = default;

  virtual Result<std::string> BootId() const = 0;

  // The block devices that a filesystem lies on directly. btrfs can have several.
  virtual Result<std::vector<BlockDevice>> DisksOf(const MountEntry& mount) const = 0;
  // `path` reaches the mount from here.
  virtual Result<FilesystemInstance> InstanceOf(const MountEntry& mount,
                                                const AbsolutePath& path) const = 0;
  // Whether that instance is still there, in any namespace or in none.
  virtual Result<Life> LifeOf(dev_t filesystem, std::string_view token) const = 0;

  // Whether a filesystem or another device has claimed it, or one of its partitions.
  virtual Result<bool> IsOpenExclusively(const BlockDevice& device) const = 0;
  // The block device at or linked from `path`, if there is one.
  virtual Result<std::optional<RawDevice>> DeviceAt(const AbsolutePath& path) const = 0;
  // Every block device that has a disk behind it.
  virtual Result<std::vector<BlockDevice>> ListDisks() const = 0;
  // By their names in /dev.
  virtual Result<std::map<std::string, dev_t>> PartitionsOf(dev_t number) const = 0;
  // Whether that disk is gone. Its number may be another's by now.
  virtual Result<bool> HasVanished(const BlockDevice& device) const = 0;
  // What the kernel holds against the device that has this number now, or against any below it.
  // Empty if nothing.
  virtual Result<std::string> FaultOf(dev_t number) const = 0;

  // Those of every process, and of loop devices, swap and stacked devices. Slow.
  virtual OpenFiles ListOpenFiles() const = 0;
  // Whether a process's file lies in `directory`, although it was opened through another mount.
  virtual Result<bool> LiesIn(const OpenFile& file, const AbsolutePath& directory) const = 0;
  // The mount namespaces of our ancestors that differ from ours. None when we are in the host's.
  virtual std::vector<NamespaceId> OuterNamespaces() const = 0;
  // Where the driver at `endpoint` mounts. Zero if that is unknown.
  virtual NamespaceId NamespaceOfDriver(std::string_view endpoint) const = 0;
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
