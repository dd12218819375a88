#include "commands/tracer.h"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

namespace csi_shim::test {
namespace {

bool ChangesFiles(const __ptrace_syscall_info& call) {
  switch (call.entry.nr) {
    case SYS_openat:
      return (call.entry.args[2] & O_EXCL) != 0;
#ifdef SYS_mkdir  // Newer architectures have only the calls that end in "at".
    case SYS_mkdir:
    case SYS_rename:
    case SYS_rmdir:
    case SYS_symlink:
    case SYS_unlink:
#endif
#ifdef SYS_renameat
    case SYS_renameat:
#endif
    case SYS_mkdirat:
    case SYS_pwrite64:
    case SYS_renameat2:
    case SYS_symlinkat:
    case SYS_unlinkat:
      return true;
    default:
      return false;
  }
}

// It is stopped at its first instruction.
pid_t StartTraced(const Words& words) {
  std::vector<const char*> arguments;
  for (const std::string& word : words) arguments.push_back(word.c_str());
  arguments.push_back(nullptr);
  // LeakSanitizer traces the program itself, which only one can.
  const std::array<const char*, 2> environment = {"ASAN_OPTIONS=detect_leaks=0", nullptr};
  const pid_t pid = _Fork();
  if (pid == 0) {
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0) {
      execve(arguments[0], const_cast<char* const*>(arguments.data()),
             const_cast<char* const*>(environment.data()));
    }
    _exit(127);
  }
  int status = 0;
  if (pid < 0 || waitpid(pid, &status, 0) != pid || !WIFSTOPPED(status)) {
    throw std::runtime_error("cannot trace " + words.front());
  }
  ptrace(PTRACE_SETOPTIONS, pid, nullptr, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
  return pid;
}

}  // namespace

bool KillAtMoment(const Words& words, int nth, const std::function<std::size_t()>& outside_events) {
  std::size_t seen = outside_events();
  const pid_t pid = StartTraced(words);
  int status = 0;
  bool is_changing = false;
  for (long signal = 0; nth > 0;) {
    ptrace(PTRACE_SYSCALL, pid, nullptr, signal);
    if (waitpid(pid, &status, 0) != pid || !WIFSTOPPED(status)) {
      if (status != 0) throw std::runtime_error("the traced program failed");
      return false;
    }
    signal = WSTOPSIG(status) == (SIGTRAP | 0x80) ? 0 : WSTOPSIG(status);
    __ptrace_syscall_info call = {};
    ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call);
    if (call.op == PTRACE_SYSCALL_INFO_ENTRY) {
      is_changing = ChangesFiles(call);
      if (is_changing && std::exchange(seen, outside_events()) != outside_events()) --nth;
    } else if (call.op == PTRACE_SYSCALL_INFO_EXIT && is_changing && call.exit.is_error == 0) {
      --nth;
    }
  }
  kill(pid, SIGKILL);
  waitpid(pid, &status, 0);
  return true;
}

}  // namespace csi_shim::test
