#include "conformance/driver_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/units.h"
#include "os/process.h"
#include "os/unix_socket.h"

namespace csi_shim::conformance {
namespace {

constexpr Duration kPollPeriod{5};
constexpr Duration kTimeToEnd = std::chrono::seconds(2);

}  // namespace

DriverProcess::~DriverProcess() {
  if (!child_) return;
  child_->Signal(SIGTERM);
  // The shell may end before the driver that it started.
  const TimePoint deadline = std::chrono::steady_clock::now() + kTimeToEnd;
  WaitUntilReadable({child_->exit_fd()}, deadline, {});
  while (AnyListens() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kPollPeriod);
  }
  Kill();
  RemoveDeadSockets();
}

bool DriverProcess::AnyListens() const { return std::ranges::any_of(sockets_, AcceptsConnections); }

Result<void> DriverProcess::Start(const Call& call) {
  for (const AbsolutePath& socket : sockets_) {
    if (AcceptsConnections(socket)) {
      return Refused("something already listens on {}", socket)
          .WithHint("stop it; --driver-command must run the driver in the foreground");
    }
  }
  if (!output_) {
    output_.Reset(memfd_create("driver output", MFD_CLOEXEC));
    if (!output_ || fcntl(output_.get(), F_SETFL, O_APPEND) != 0) {
      return OsError("creating", "a buffer for the driver's output");
    }
  }
  const Program shell{.arguments = {"/bin/sh", "-c", command_},
                      .environment = {"CSI_ENDPOINT=unix://" + sockets_.front().str()}};
  child_.emplace(CSI_TRY(StartProgram(shell, output_.get(), output_.get())));

  const TimePoint deadline = DeadlineOf(call);
  while (!std::ranges::all_of(sockets_, AcceptsConnections)) {
    const TimePoint now = std::chrono::steady_clock::now();
    if (call.stop.stop_requested()) return Retry("cancelled while the driver was starting");
    if (now >= deadline) {
      return Retry("the driver did not listen on {} within {}", sockets_.front(),
                   FormatDuration(call.timeout));
    }
    if (!WaitUntilReadable({child_->exit_fd()}, now + kPollPeriod, call.stop).empty()) {
      child_->Signal(SIGKILL);
      return Retry("the driver's command exited with {} before it listened on {}",
                   child_->Wait(now).value_or(0), sockets_.front());
    }
  }
  return {};
}

void DriverProcess::Kill() {
  if (!child_) return;
  child_->Signal(SIGKILL);
  constexpr Duration kTimeToDie = std::chrono::seconds(10);
  const TimePoint deadline = std::chrono::steady_clock::now() + kTimeToDie;
  child_->Wait(deadline);
  child_.reset();
  while (AnyListens() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kPollPeriod);
  }
}

void DriverProcess::RemoveDeadSockets() const {
  for (const AbsolutePath& socket : sockets_) {
    struct stat status = {};
    const bool is_socket = lstat(socket.c_str(), &status) == 0 && S_ISSOCK(status.st_mode);
    if (is_socket && !AcceptsConnections(socket)) unlink(socket.c_str());
  }
}

}  // namespace csi_shim::conformance
