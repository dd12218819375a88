#pragma once

#include <functional>

#include "os/child.h"

namespace csi_shim {

struct ForkedTask {
  Child child;
  UniqueFd reports;  // Reads what the task writes to its argument.
};

// Runs `task` in a child that holds none of our descriptors, and so none of our locks, and that
// dies with the calling thread. Only that thread is copied, so `task` may make system calls but
// must not allocate or lock.
Result<ForkedTask> Fork(const std::function<void(int report_fd)>& task);

}  // namespace csi_shim
