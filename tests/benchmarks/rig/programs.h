// The programs that a benchmark measures, and the directory that they work in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/api_client.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// A new directory under $BENCH_DIR, or else /var/tmp: on a tmpfs, being durable would cost nothing.
class DiskDirectory {
 public:
  DiskDirectory();
  DiskDirectory(const DiskDirectory&) = delete;
  DiskDirectory& operator=(const DiskDirectory&) = delete;
  ~DiskDirectory();

  AbsolutePath operator/(std::string_view relative) const { return path_ / relative; }

 private:
  AbsolutePath path_;
};

// An ext4 with no journal steps over each inode that was freed in the last five seconds, or is not
// written back, whenever it gives out a new one. That would charge a round for the one before.
void AwaitFreeInodes();

// bench-driver, listening in `directory`.
class BenchDriver {
 public:
  enum class Mode { kIdle, kMount, kHang };

  BenchDriver(const DiskDirectory& directory, Mode mode);

  const std::string& name() const { return name_; }
  const AbsolutePath& socket() const { return socket_; }
  std::string endpoint() const { return "unix://" + socket_.str(); }

  // The volumes numbered from `first`, each at a target of its own, for the default owner.
  std::vector<DesiredMount> Mounts(int count, int first = 0) const;

 private:
  Mode mode_;
  std::string name_;
  AbsolutePath socket_;
  Background process_;
};

// `csi-shim serve` on default settings. Construction ends when it tells its service manager that it
// is ready, and destruction kills it.
class BenchDaemon {
 public:
  explicit BenchDaemon(const AbsolutePath& root, const Words& options = {});

  pid_t pid() const { return process_.value().pid(); }
  const ApiClient& api() const { return api_.value(); }

  // Each returns once the change is carried out, and throws if it is not.
  void Apply(const std::vector<DesiredMount>& mounts) const;
  void MountAndUnmount(const DesiredMount& mount) const;

 private:
  std::optional<Background> process_;
  std::optional<ApiClient> api_;
};

}  // namespace csi_shim::test
