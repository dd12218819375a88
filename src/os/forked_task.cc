#include "os/forked_task.h"

#include <fcntl.h>
#include <sys/prctl.h>

#include <array>
#include <csignal>

namespace csi_shim {

Result<ForkedTask> Fork(const std::function<void(int report_fd)>& task) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return OsError("creating", "a pipe");
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);

  const pid_t parent = getpid();
  const pid_t pid = Child::ForkUnseen();
  if (pid < 0) return OsError("starting", "a child process");
  if (pid == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    constexpr int kReportFd = 3;
    if (getppid() == parent && dup2(theirs.get(), kReportFd) == kReportFd) {
      closefrom(kReportFd + 1);
      for (int fd = 0; fd < kReportFd; ++fd) close(fd);
      task(kReportFd);
    }
    _exit(0);
  }
  setpgid(pid, pid);  // Both do it, so that the group exists whichever runs first.
  auto child = Child::Adopt(pid);
  if (!child) return child.error();
  return ForkedTask{std::move(*child), std::move(ours)};
}

}  // namespace csi_shim
