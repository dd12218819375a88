#include "os/processes.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <algorithm>

#include "base/text.h"
#include "os/child.h"
#include "os/descriptor_io.h"
#include "os/system_disk.h"
#include "os/unix_socket.h"

namespace csi_shim {
namespace {

constexpr std::size_t kProcFileLimit = 65536;

AbsolutePath ProcOf(pid_t pid) { return AbsolutePath() / fmt::format("proc/{}", pid); }

std::string LinkText(const AbsolutePath& link) {
  const auto text = SystemDisk().ReadLink(link);
  return text ? text->value_or("") : "";
}

// Counted from the command's name.
std::optional<std::uint64_t> StatField(pid_t pid, std::size_t position) {
  const auto status = ReadFile((ProcOf(pid) / "stat").str(), kProcFileLimit);
  if (!status) return std::nullopt;
  const auto fields = Split(std::string_view(*status).substr(status->rfind(')') + 1), ' ');
  return fields.size() > position ? ParseInteger<std::uint64_t>(fields[position]) : std::nullopt;
}

bool IsKernelThread(pid_t pid) {
  constexpr std::size_t kFlagsField = 7;
  constexpr unsigned kKernelThread = 0x200000;
  return (StatField(pid, kFlagsField).value_or(0) & kKernelThread) != 0;
}

}  // namespace

std::optional<Duration> AgeOf(pid_t pid) {
  constexpr std::size_t kStartField = 20;
  const auto ticks = StatField(pid, kStartField);
  timespec uptime = {};
  if (!ticks || clock_gettime(CLOCK_BOOTTIME, &uptime) != 0) return std::nullopt;
  return Duration(uptime.tv_sec * 1000 + uptime.tv_nsec / 1'000'000) -
         Duration(static_cast<std::int64_t>(*ticks) * 1000 / sysconf(_SC_CLK_TCK));
}

Result<std::vector<pid_t>> OtherProcesses() {
  const auto names = CSI_TRY(SystemDisk().List(AbsolutePath() / "proc"));
  std::vector<pid_t> pids;
  for (const std::string& name : names) {
    if (const auto pid = ParseInteger<pid_t>(name); pid && *pid != getpid()) pids.push_back(*pid);
  }
  std::ranges::sort(pids);  // The oldest of a namespace is the likeliest to last.
  return pids;
}

bool LeavesGap(const Error& error, pid_t pid) {
  const int problem = error.os_error;
  if (problem == ENOENT || problem == ESRCH || problem == EINVAL) return false;
  if (problem != EACCES && problem != EPERM) return true;
  if (pid == 1 || (pid != 0 && IsKernelThread(pid))) return false;
  // The links of a process that has just ended answer EACCES too.
  if (pid != 0 && access(ProcOf(pid).c_str(), F_OK) != 0 && errno == ENOENT) return false;
  // The kernel gives the first user namespace a fixed number, PROC_USER_INIT_INO.
  const std::string users = LinkText(AbsolutePath() / "proc/self/ns/user");
  return geteuid() == 0 && (users.empty() || users == "user:[4026531837]");
}

std::string CommandOf(pid_t pid) {
  const auto command = ReadFile((ProcOf(pid) / "comm").str(), kProcFileLimit);
  return command ? std::string(Trim(*command)) : "";
}

std::vector<std::string> ArgumentsOf(pid_t pid) {
  const auto line = ReadFile((ProcOf(pid) / "cmdline").str(), kProcFileLimit);
  if (!line) return {};
  const auto words = Split(*line, '\0');
  return {words.begin(), words.end()};
}

Result<void> StopProcess(pid_t pid, int signal, const Call& call) {
  const std::string name = fmt::format("process {} ({})", pid, CommandOf(pid));
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!process || syscall(SYS_pidfd_send_signal, process.get(), signal, nullptr, 0) != 0) {
    return errno == ESRCH ? Result<void>() : OsError("stopping", name);
  }
  if (!WaitUntilReadable({process.get()}, DeadlineOf(call), call.stop).empty()) return {};
  return Retry("{} is still running", name);
}

Result<void> EnterMountNamespaceOf(pid_t pid) {
  const AbsolutePath file = ProcOf(pid) / "ns/mnt";
  const UniqueFd fd(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd || setns(fd.get(), CLONE_NEWNS) != 0) return OsError("entering", file.str());
  return {};
}

NamespaceId MountNamespaceOf(pid_t pid) {
  // In a PID namespace of our own, /proc may know us by another number.
  const AbsolutePath process = pid == getpid() ? AbsolutePath() / "proc/self" : ProcOf(pid);
  struct stat status = {};
  return stat((process / "ns/mnt").c_str(), &status) == 0 ? status.st_ino : 0;
}

pid_t ParentProcessOf(pid_t pid) {
  const auto status = ReadFile((ProcOf(pid) / "status").str(), kProcFileLimit);
  if (!status) return 0;
  constexpr std::string_view kKey = "PPid:";
  for (const std::string_view line : Split(*status, '\n')) {
    if (line.starts_with(kKey))
      return ParseInteger<pid_t>(Trim(line.substr(kKey.size()))).value_or(0);
  }
  return 0;
}

std::vector<pid_t> Ancestors() {
  constexpr std::size_t kDeepest = 256;
  std::vector<pid_t> ancestors = {1};
  for (pid_t pid = getppid(); pid > 1 && ancestors.size() < kDeepest; pid = ParentProcessOf(pid)) {
    ancestors.push_back(pid);
  }
  return ancestors;
}

bool IsAloneInMountNamespace() {
  const NamespaceId own = MountNamespaceOf(getpid());
  const NamespaceId parents = MountNamespaceOf(getppid());
  if (parents == 0 || parents == own) return false;
  const auto others = OtherProcesses();
  return others && std::ranges::count(*others, own, MountNamespaceOf) == 0;
}

bool IsInFirstPidNamespace() {
  // The kernel gives the first one a fixed number, PROC_PID_INIT_INO.
  return LinkText(AbsolutePath() / "proc/self/ns/pid") == "pid:[4026531836]";
}

std::optional<pid_t> ListenerOf(const AbsolutePath& socket_path) {
  const auto file = SocketFile::Open(socket_path);
  if (!file) return std::nullopt;
  sockaddr_un address = {.sun_family = AF_UNIX};
  file->Address().copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd client(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  ucred peer = {};
  socklen_t size = sizeof peer;
  if (connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return std::nullopt;
  }
  return peer.pid;
}

}  // namespace csi_shim
