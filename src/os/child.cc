#include "os/child.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <climits>
#include <csignal>
#include <system_error>
#include <thread>

namespace csi_shim {
namespace {

void KillAndReapLater(pid_t pid) {
  kill(-pid, SIGKILL);
  kill(pid, SIGKILL);
  try {
    std::thread([pid] { TEMP_FAILURE_RETRY(waitpid(pid, nullptr, __WALL)); }).detach();
  } catch (const std::system_error&) {
    // With no room for a thread, a zombie is better than an abort.
    waitpid(pid, nullptr, WNOHANG | __WALL);
  }
}

}  // namespace

std::vector<int> WaitUntilReadable(const std::vector<int>& fds, TimePoint deadline,
                                   std::stop_token stop) {
  const UniqueFd stopped(stop.stop_possible() ? eventfd(0, EFD_CLOEXEC) : -1);
  const std::stop_callback wake(stop, [&] { eventfd_write(stopped.get(), 1); });
  std::vector<pollfd> watched = {{.fd = stopped.get(), .events = POLLIN}};
  for (const int fd : fds) watched.push_back({.fd = fd, .events = POLLIN});

  std::vector<int> readable;
  do {
    const auto left = std::chrono::ceil<Duration>(deadline - std::chrono::steady_clock::now());
    poll(watched.data(), watched.size(),
         static_cast<int>(std::clamp<Duration::rep>(left.count(), 0, INT_MAX)));
    if (stop.stop_requested()) return {};
    for (const pollfd& one : watched) {
      if (one.revents != 0) readable.push_back(one.fd);
    }
  } while (readable.empty() && std::chrono::steady_clock::now() < deadline);
  return readable;
}

Result<Child> Child::Adopt(pid_t pid) {
  UniqueFd exit_fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (exit_fd) return Child(pid, std::move(exit_fd));
  const Error error = OsError("watching", "a child process");
  if (error.os_error != ESRCH) KillAndReapLater(pid);
  return error;
}

// With no flags and no stack, the order of the arguments is the same on every architecture.
pid_t Child::ForkUnseen() { return static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0)); }

Child::~Child() {
  if (exit_fd_ && !Wait(std::chrono::steady_clock::now())) KillAndReapLater(pid_);
}

void Child::Signal(int signal) const {
  if (!exit_code_) kill(-pid_, signal);
}

std::optional<int> Child::Wait(TimePoint deadline, std::stop_token stop) {
  if (!exit_code_ && !WaitUntilReadable({exit_fd()}, deadline, stop).empty()) {
    int status = 0;
    // If the program around us reaped it first, how it ended is unknown, which is no success.
    constexpr int kUnknown = 255;
    const bool reaped = TEMP_FAILURE_RETRY(waitpid(pid_, &status, __WALL)) == pid_;
    exit_code_ = !reaped             ? kUnknown
                 : WIFEXITED(status) ? WEXITSTATUS(status)
                                     : 128 + WTERMSIG(status);
  }
  return exit_code_;
}

}  // namespace csi_shim
