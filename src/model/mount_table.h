#pragma once

#include <sys/types.h>

#include <cstdint>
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
  AbsolutePath
      root;  // Which directory of the filesystem is mounted. For NFS, as its server has it.
  AbsolutePath mount_point;
  std::string fs_type;
  std::string source;
  std::string options;              // Of the mount and of its filesystem. Can hold credentials.
  bool read_only = false;           // For either reason.
  bool has_gone_read_only = false;  // The mount is writable, and its filesystem is not.
  bool is_deleted = false;          // What `root` named has been unlinked.
  // The groups of mounts with which it shares propagation, and from which it only receives. Or 0.
  int peer_group = 0;
  int master = 0;

  bool ReceivesPropagation() const { return peer_group != 0 || master != 0; }

  friend bool operator==(const MountEntry&, const MountEntry&) = default;
};

// Oldest first.
using MountList = std::vector<MountEntry>;

// The N of "mnt:[N]", which is reused once the namespace is gone. Zero if it is unknown.
using NamespaceId = std::uint64_t;

struct MountNamespace {
  NamespaceId id = 0;
  pid_t pid = 0;  // One process inside it. Zero if only a file keeps it.
  std::string command;
  MountList mounts;
};

struct MountNamespaces {
  std::vector<MountNamespace> found;
  std::string gap;  // What could not be read, so that there may be more. Empty if nothing.
};

class MountIndex;

// What the kernel has mounted. Never touches a mounted filesystem, so it answers even when that
// filesystem's server is dead. Thread-safe.
class MountTable {
 public:
  virtual ~MountTable() = default;

  // The topmost mount at exactly `path`. An absence is confirmed on the path itself. The error is
  // ETIMEDOUT if a filesystem on the way to it does not answer.
  virtual Result<std::optional<MountEntry>> Find(const AbsolutePath& path) const = 0;
  // A number for that mount, which differs for the next one there. Zero if there is none. Cheap.
  virtual std::uint64_t StampAt(const AbsolutePath& path) const = 0;
  // The mount that `mount` sits on. Nothing if the table does not show it, as in a chroot.
  virtual Result<std::optional<MountEntry>> ParentOf(const MountEntry& mount) const = 0;
  // Every layer at `path`, and every mount below it.
  virtual Result<MountList> AtOrUnder(const AbsolutePath& path) const = 0;
  // At least every mount that shows `mount`'s directory or one inside it, and the mounts that those
  // sit on. It is enough for OlderMountsOf.
  virtual Result<std::shared_ptr<const MountIndex>> Around(const MountEntry& mount) const = 0;

  // This namespace's whole table, no older than this call.
  virtual Result<std::shared_ptr<const MountIndex>> All() const = 0;

  virtual NamespaceId OwnNamespace() const = 0;
  // The other namespaces that we can see, or `only` that one. Slow.
  virtual Result<MountNamespaces> OtherNamespaces(std::optional<NamespaceId> only) const = 0;
};

}  // namespace csi_shim
