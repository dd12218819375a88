// Killing a process at the very moment at which it has changed the kernel or the disk.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "base/path.h"

namespace csi_shim::conformance {

// Watches every thread of one process through ptrace. A change is a system call that has mounted,
// unmounted, set up a loop device, or made, written, renamed or removed a file; or the end of a
// helper, such as mkfs, whose own calls are not watched.
class Tripwire {
 public:
  // Calls `kill` as the process's change number `change`, counted from 1, returns.
  static Result<std::unique_ptr<Tripwire>> Set(pid_t pid, int change, std::function<void()> kill);
  ~Tripwire();

  struct Outcome {
    bool has_tripped = false;
    std::vector<AbsolutePath> new_files;  // By the names that the process has for them.
  };
  // Kills the process, unless that has happened.
  const Outcome& Finish();

 private:
  Tripwire(pid_t pid, std::function<void()> kill) : pid_(pid), kill_(std::move(kill)) {}

  Result<void> Attach() const;
  void Watch(int change);

  pid_t pid_;
  std::function<void()> kill_;
  Outcome outcome_;
  std::jthread tracer_;  // Only the thread that has attached may make requests.
};

}  // namespace csi_shim::conformance
