#pragma once

#include "base/path.h"
#include "base/unique_fd.h"
#include "support/command.h"

namespace csi_shim::test {

// An empty FUSE filesystem whose server, a child process, can be made to misbehave. Mount it on a
// ScriptedDriver's DirectoryOf to give a volume its faults. Destroying it kills the server, which
// frees whoever is stuck in it. It needs root, and the server dies with the thread that made it.
class FaultyFilesystem {
 public:
  explicit FaultyFilesystem(const AbsolutePath& mount_point);

  void Hang() const;
  void HangOnStatfsAlone() const;
  // Every request fails with this errno, such as ESTALE.
  void FailWith(int os_error) const;
  // Also answers the requests that hang.
  void Recover() const;
  // The mount stays, and answers ENOTCONN.
  void Die();

 private:
  UniqueFd fault_;  // A memory file that holds an int: 0, an errno, -1 to hang, -2 in statfs.
  Background server_;
};

}  // namespace csi_shim::test
