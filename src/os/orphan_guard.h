#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>

#include "os/child.h"

namespace csi_shim {

// A helper process that kills a process group if the thread that made the guard dies, even of
// SIGKILL. The kernel's own parent-death signal would reach only the group's leader.
class OrphanGuard {
 public:
  // Call it before starting the group, whose leader calls Cover before it runs anything.
  static Result<OrphanGuard> Start();

  OrphanGuard(OrphanGuard&&) = default;
  // Leaves the group alone.
  ~OrphanGuard();

  void Cover(pid_t group) { *group_ = group; }

 private:
  OrphanGuard(std::shared_ptr<std::atomic<pid_t>> group, Child helper)
      : group_(std::move(group)), helper_(std::move(helper)) {}

  std::shared_ptr<std::atomic<pid_t>> group_;  // In memory that the helper shares.
  Child helper_;
};

}  // namespace csi_shim
