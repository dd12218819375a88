#include "conformance/tripwire.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <future>
#include <map>
#include <set>

#include "base/text.h"
#include "base/unique_fd.h"
#include "os/system_disk.h"

namespace csi_shim::conformance {
namespace {

using SystemCall = decltype(__ptrace_syscall_info::entry);

// What a system call will have done if it succeeds.
struct Change {
  std::optional<AbsolutePath> new_file;
  bool is_wait = false;  // It has reaped a helper only if it gives a pid.
  std::optional<std::uint64_t> written_fd;
};

AbsolutePath ThreadEntry(pid_t thread, std::string_view name) {
  return AbsolutePath() / fmt::format("proc/{}/{}", thread, name);
}

// The file that a call names, unless that is there already, or is the kernel's.
std::optional<AbsolutePath> IfNew(pid_t thread, std::uint64_t directory_fd, std::uint64_t address) {
  std::array<char, PATH_MAX + 1> text{};
  const UniqueFd memory(open(ThreadEntry(thread, "mem").c_str(), O_RDONLY | O_CLOEXEC));
  if (pread(memory.get(), text.data(), PATH_MAX, static_cast<off_t>(address)) <= 0)
    return std::nullopt;
  std::string name = text.data();
  if (!name.starts_with('/')) {
    const int fd = static_cast<int>(directory_fd);
    const auto base = SystemDisk().ReadLink(
        ThreadEntry(thread, fd == AT_FDCWD ? "cwd" : fmt::format("fd/{}", fd)));
    name = fmt::format("{}/{}", base ? base->value_or("") : "", name);
  }
  const auto path = AbsolutePath::Parse(name);
  struct stat status = {};
  if (!path || name.starts_with("/proc/") || name.starts_with("/dev/") ||
      lstat((ThreadEntry(thread, "root").str() + name).c_str(), &status) == 0)
    return std::nullopt;
  return *path;
}

// As opposed to a socket, a pipe, or the output that we keep in memory.
bool IsOnDisk(pid_t thread, std::uint64_t fd) {
  struct statx status = {};
  return fd > STDERR_FILENO &&
         statx(AT_FDCWD, ThreadEntry(thread, fmt::format("fd/{}", fd)).c_str(), AT_STATX_DONT_SYNC,
               STATX_TYPE | STATX_NLINK, &status) == 0 &&
         (S_ISREG(status.stx_mode) || S_ISBLK(status.stx_mode)) && status.stx_nlink > 0;
}

std::optional<Change> ChangeByOpen(pid_t thread, std::uint64_t directory_fd, std::uint64_t name,
                                   std::uint64_t flags) {
  const auto file = (flags & O_CREAT) != 0 ? IfNew(thread, directory_fd, name) : std::nullopt;
  return file || (flags & O_TRUNC) != 0 ? std::optional(Change{file}) : std::nullopt;
}

std::optional<Change> ChangeBy(pid_t thread, const SystemCall& call) {
  constexpr auto kHere = static_cast<std::uint64_t>(AT_FDCWD);
  constexpr auto kChangingIoctls = std::to_array<std::uint64_t>(
      {LOOP_CONFIGURE, LOOP_SET_FD, LOOP_CLR_FD, LOOP_SET_CAPACITY, FIFREEZE, FICLONE});
  const auto& arguments = call.args;
  switch (call.nr) {
#ifdef SYS_open  // Newer architectures have only the forms with "at".
    case SYS_open:
      return ChangeByOpen(thread, kHere, arguments[0], arguments[1]);
    case SYS_mkdir:
      return Change{IfNew(thread, kHere, arguments[0])};
    case SYS_rename:
    case SYS_link:
    case SYS_symlink:
      return Change{IfNew(thread, kHere, arguments[1])};
    case SYS_unlink:
    case SYS_rmdir:
      return Change();
#endif
    case SYS_openat:
      return ChangeByOpen(thread, arguments[0], arguments[1], arguments[2]);
    case SYS_mkdirat:
    case SYS_mknodat:
      return Change{IfNew(thread, arguments[0], arguments[1])};
    case SYS_symlinkat:
      return Change{IfNew(thread, arguments[1], arguments[2])};
    case SYS_renameat:
    case SYS_renameat2:
    case SYS_linkat:
      return Change{IfNew(thread, arguments[2], arguments[3])};
    case SYS_unlinkat:
    case SYS_mount:
    case SYS_umount2:
    case SYS_move_mount:
    case SYS_mount_setattr:
    case SYS_truncate:
    case SYS_ftruncate:
    case SYS_fallocate:
      return Change();
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_sendfile:
      return IsOnDisk(thread, arguments[0]) ? std::optional(Change{.written_fd = arguments[0]})
                                            : std::nullopt;
    case SYS_ioctl:
      return std::ranges::count(kChangingIoctls, arguments[1] & UINT_MAX) > 0
                 ? std::optional(Change())
                 : std::nullopt;
    case SYS_wait4:
      return Change{.is_wait = true};
    case SYS_waitid:
      return (arguments[3] & (WNOWAIT | WNOHANG)) == 0 ? std::optional(Change()) : std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace

Result<std::unique_ptr<Tripwire>> Tripwire::Set(pid_t pid, int change, std::function<void()> kill) {
  std::unique_ptr<Tripwire> self(new Tripwire(pid, std::move(kill)));
  std::promise<Result<void>> attached;
  std::future<Result<void>> result = attached.get_future();
  self->tracer_ =
      std::jthread([wire = self.get(), change, attached = std::move(attached)]() mutable {
        const Result<void> outcome = wire->Attach();
        attached.set_value(outcome);
        if (outcome) wire->Watch(change);
      });
  const Result<void> outcome = result.get();
  if (outcome) return self;
  self->tracer_.join();  // Which lets go of the process.
  return outcome.error();
}

Tripwire::~Tripwire() { Finish(); }

const Tripwire::Outcome& Tripwire::Finish() {
  if (!tracer_.joinable()) return outcome_;
  kill_();
  tracer_.join();
  return outcome_;
}

Result<void> Tripwire::Attach() const {
  std::set<std::string> seen;
  // A thread that is not stopped yet can start another.
  for (bool has_more = true; std::exchange(has_more, false);) {
    for (const std::string& name : CSI_TRY(SystemDisk().List(ThreadEntry(pid_, "task")))) {
      if (!seen.insert(name).second) continue;
      has_more = true;
      const pid_t thread = ParseInteger<pid_t>(name).value_or(0);
      if (ptrace(PTRACE_SEIZE, thread, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE) == 0) {
        ptrace(PTRACE_INTERRUPT, thread, 0, 0);
      } else if (thread == pid_) {
        return OsError("tracing", "the driver").WithHint("that needs CAP_SYS_PTRACE");
      }
    }
  }
  return {};
}

void Tripwire::Watch(int change) {
  constexpr int kSystemCallStop = SIGTRAP | 0x80;
  std::map<pid_t, std::optional<Change>> under_way;
  std::optional<std::uint64_t> last_written;
  int status = 0;
  while (true) {
    const auto thread =
        static_cast<pid_t>(TEMP_FAILURE_RETRY(waitpid(-1, &status, __WALL | __WNOTHREAD)));
    if (thread < 0 || WIFSIGNALED(status)) return;
    if (!WIFSTOPPED(status)) continue;
    // A clone may be a process of its own, which is a helper.
    if (!under_way.contains(thread) && tgkill(pid_, thread, 0) != 0) {
      ptrace(PTRACE_DETACH, thread, 0, 0);
      continue;
    }
    std::optional<Change>& pending = under_way[thread];
    __ptrace_syscall_info info = {};
    const bool is_call = WSTOPSIG(status) == kSystemCallStop;
    if (is_call) ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof info, &info);
    if (info.op == PTRACE_SYSCALL_INFO_ENTRY) pending = ChangeBy(thread, info.entry);
    if (info.op == PTRACE_SYSCALL_INFO_EXIT && pending &&
        info.exit.rval >= (pending->is_wait ? 1 : 0)) {
      if (pending->new_file) outcome_.new_files.push_back(*pending->new_file);
      // A copy of a thousand blocks is one change.
      const bool goes_on =
          std::exchange(last_written, pending->written_fd) == pending->written_fd && last_written;
      outcome_.has_tripped = !goes_on && --change == 0;
      if (outcome_.has_tripped) return kill_();
    }
    const bool is_event = status >> 16 != 0;
    ptrace(PTRACE_SYSCALL, thread, 0, is_call || is_event ? 0 : WSTOPSIG(status));
  }
}

}  // namespace csi_shim::conformance
