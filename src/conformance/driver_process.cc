#include "conformance/driver_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "base/text.h"
#include "base/units.h"
#include "conformance/residue.h"
#include "os/descriptor_io.h"
#include "os/process.h"
#include "os/processes.h"

namespace csi_shim::conformance {
namespace {

constexpr Duration kPollPeriod{2};
constexpr Duration kTimeToEnd = std::chrono::seconds(2);
constexpr Duration kTimeToDie = std::chrono::seconds(10);

// Empty once it has exited.
std::string ProcessFile(pid_t pid, std::string_view name) {
  const auto text = ReadFile(fmt::format("/proc/{}/{}", pid, name), 1 << 22);
  return text ? *text : "";
}

}  // namespace

DriverProcess::DriverProcess(const std::vector<DriverCommand>& commands)
    : mark_(fmt::format("CSI_SHIM_CONFORMANCE_RUN={:08x}", std::random_device()())) {
  for (const DriverCommand& command : commands) parts_.push_back({command});
}

DriverProcess::~DriverProcess() {
  if (!parts_.front().child) return;
  SignalServers(SIGTERM);
  for (const Part& part : parts_) {
    if (part.child && !part.is_only_a_client) part.child->Signal(SIGTERM);
  }
  AwaitEnd(DeadlineOf({.timeout = kTimeToEnd}));
  Kill();
  RemoveDeadSockets();
}

pid_t DriverProcess::ServerOf(const Endpoint& endpoint) const {
  const auto found = servers_.find(endpoint.str());
  return found == servers_.end() ? 0 : found->second.pid;
}

void DriverProcess::KillServerOf(const Endpoint& endpoint) const {
  syscall(SYS_pidfd_send_signal, servers_.at(endpoint.str()).handle.get(), SIGKILL, nullptr, 0);
}

bool DriverProcess::IsDrivers(pid_t pid) const {
  for (; pid > 1; pid = ParentProcessOf(pid)) {
    if (ProcessFile(pid, "environ").find(mark_) != std::string::npos ||
        control_groups_.contains(ProcessFile(pid, "cgroup")))
      return true;
  }
  return false;
}

Result<std::size_t> DriverProcess::KillHelpersNaming(const std::set<std::string>& names) const {
  // All are found first, since the end of one can hide whose its children are.
  std::vector<pid_t> helpers = CSI_TRY(OtherProcesses());
  std::erase_if(helpers, [&](pid_t pid) {
    return !Mentions(Join(ArgumentsOf(pid), " "), names) || !IsDrivers(pid);
  });
  for (const pid_t pid : helpers) {
    const auto stopped = StopProcess(pid, SIGKILL, {.timeout = kTimeToDie});
    if (!stopped) return stopped.error().As(ErrorCode::kFailed);
  }
  return helpers.size();
}

void DriverProcess::SignalServers(int signal) const {
  for (const auto& [endpoint, server] : servers_)
    syscall(SYS_pidfd_send_signal, server.handle.get(), signal, nullptr, 0);
}

void DriverProcess::AwaitEnd(TimePoint deadline) const {
  for (const auto& [endpoint, server] : servers_)
    WaitUntilReadable({server.handle.get()}, deadline, {});
  for (const Part& part : parts_) {
    if (!part.child) continue;
    WaitUntilReadable({part.child->exit_fd()}, deadline, {});
    while (std::ranges::any_of(part.command.endpoints, &Endpoint::IsListening) &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(kPollPeriod);
  }
}

Result<void> DriverProcess::AwaitListening(Part& part, TimePoint started, const Call& call) {
  for (const Endpoint& endpoint : part.command.endpoints) {
    while (!endpoint.IsListening()) {
      const TimePoint now = std::chrono::steady_clock::now();
      if (call.stop.stop_requested()) return Retry("cancelled while the driver was starting");
      if (now >= DeadlineOf(call, started))
        return Retry("the driver did not listen on {} within {}", endpoint.str(),
                     FormatDuration(call.timeout));
      if (!WaitUntilReadable({part.child->exit_fd()}, now + kPollPeriod, call.stop).empty()) {
        part.child->Signal(SIGKILL);
        return Retry("the driver's command exited with {} before it listened on {}",
                     part.child->Wait(now).value_or(0), endpoint.str());
      }
    }
    // One that is older than the command, such as systemd with a socket unit, is not ours to kill.
    constexpr Duration kClockTick{20};
    const pid_t pid = endpoint.Listener();
    const auto age = pid > 1 ? AgeOf(pid) : std::nullopt;
    if (!age || *age > std::chrono::steady_clock::now() - started + kClockTick) continue;
    UniqueFd handle(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
    if (handle) servers_[endpoint.str()] = {pid, std::move(handle)};
    if (std::string group = ProcessFile(pid, "cgroup");
        !group.empty() && group != ProcessFile(getpid(), "cgroup"))
      control_groups_.insert(std::move(group));
    part.is_only_a_client = getpgid(pid) != part.child->pid();
  }
  return {};
}

Result<void> DriverProcess::Start(const Call& call) {
  for (const Part& part : parts_) {
    const auto taken = std::ranges::find_if(part.command.endpoints, &Endpoint::IsListening);
    if (taken == part.command.endpoints.end()) continue;
    return Refused("something already listens on {}", taken->str())
        .WithHint("stop it; --driver-command must run the driver in the foreground");
  }
  if (!output_) {
    output_.Reset(memfd_create("driver output", MFD_CLOEXEC));
    if (!output_ || fcntl(output_.get(), F_SETFL, O_APPEND) != 0)
      return OsError("creating", "a buffer for the driver's output");
  }
  const TimePoint started = std::chrono::steady_clock::now();
  for (Part& part : parts_) {
    const Program shell{
        .arguments = {"/bin/sh", "-c", part.command.shell},
        .environment = {"CSI_ENDPOINT=" + part.command.endpoints.front().Url(), mark_}};
    part.child.emplace(CSI_TRY(StartProgram(shell, output_.get(), output_.get())));
  }
  for (Part& part : parts_) CSI_TRY(AwaitListening(part, started, call));
  return {};
}

void DriverProcess::Kill() {
  SignalServers(SIGKILL);
  for (const Part& part : parts_) {
    if (part.child && !part.is_only_a_client) part.child->Signal(SIGKILL);
  }
  AwaitEnd(DeadlineOf({.timeout = kTimeToDie}));
  for (Part& part : parts_) {
    part.child.reset();
    part.is_only_a_client = false;
  }
  servers_.clear();
}

void DriverProcess::RemoveDeadSockets() const {
  for (const Part& part : parts_) {
    for (const Endpoint& endpoint : part.command.endpoints) {
      struct stat status = {};
      const bool is_socket =
          lstat(endpoint.socket().c_str(), &status) == 0 && S_ISSOCK(status.st_mode);
      if (is_socket && !endpoint.IsListening()) unlink(endpoint.socket().c_str());
    }
  }
}

}  // namespace csi_shim::conformance
