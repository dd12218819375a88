// A child process that can be waited for with a deadline, and abandoned.
#pragma once

#include <sys/types.h>

#include <optional>
#include <stop_token>
#include <vector>

#include "base/error.h"
#include "base/time.h"
#include "base/unique_fd.h"

namespace csi_shim {

// Which of `fds` can be read, after waiting for the first. Empty once `deadline` has passed or
// `stop` is requested.
std::vector<int> WaitUntilReadable(const std::vector<int>& fds, TimePoint deadline,
                                   std::stop_token stop);

// Owns a process that leads its own process group. Destroying it before the process has been waited
// for kills the group. That does not block: one stuck in the kernel is reaped whenever it ends.
class Child {
 public:
  static Result<Child> Adopt(pid_t pid);
  // As fork, but it runs no library's handlers, and until the child runs another program its end
  // raises no SIGCHLD and is hidden from a waitpid(-1) of the program around us.
  static pid_t ForkUnseen();

  Child(Child&& other) noexcept = default;
  Child& operator=(Child&&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  // Becomes readable when the process ends.
  int exit_fd() const { return exit_fd_.get(); }

  // Signals the whole group, unless the process has been waited for.
  void Signal(int signal) const;

  // The exit code, or 128 plus the signal that ended it. Nothing while it still runs.
  std::optional<int> Wait(TimePoint deadline, std::stop_token stop = {});

 private:
  Child(pid_t pid, UniqueFd exit_fd) : pid_(pid), exit_fd_(std::move(exit_fd)) {}

  pid_t pid_;
  UniqueFd exit_fd_;
  std::optional<int> exit_code_;
};

}  // namespace csi_shim
