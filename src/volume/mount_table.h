#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/path.h"

namespace csi_shim {

struct MountEntry {
  int id = 0;  // Reused once the mount is gone.
  int parent_id = 0;
  dev_t device = 0;
  AbsolutePath root;  // Which directory of the filesystem is mounted.
  AbsolutePath mount_point;
  std::string fs_type;
  std::string source;
  std::string options;     // Of the mount and of its filesystem. Can hold credentials.
  bool read_only = false;  // For either reason.
  // Whether mounts and unmounts made on its peers or its master reach it.
  bool receives_propagation = false;

  friend bool operator==(const MountEntry&, const MountEntry&) = default;
};

// Oldest first.
using MountList = std::vector<MountEntry>;

struct MountNamespace {
  pid_t pid = 0;  // One process inside it.
  std::string command;
  MountList mounts;
};

// What the kernel has mounted. Never touches a mounted filesystem, so it answers even when that
// filesystem's server is dead. Thread-safe.
class MountTable {
 public:
  virtual ~MountTable() = default;

  // The topmost mount at exactly `path`. An absence is confirmed on the path itself.
  virtual Result<std::optional<MountEntry>> Find(const AbsolutePath& path) const = 0;
  // Every layer at `path`, and every mount below it.
  virtual Result<MountList> AtOrUnder(const AbsolutePath& path) const = 0;
  // At least every mount that shows `mount`'s directory or one inside it, and the mounts that those
  // sit on. It is enough for OtherMountsOf.
  virtual Result<std::shared_ptr<const MountList>> Around(const MountEntry& mount) const = 0;

  // This namespace's whole table, no older than this call.
  virtual Result<std::shared_ptr<const MountList>> All() const = 0;
  // The other namespaces that have a process which we can see. Slow.
  virtual Result<std::vector<MountNamespace>> OtherNamespaces() const = 0;
};

}  // namespace csi_shim
