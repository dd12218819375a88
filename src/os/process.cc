#include "os/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <optional>

#include "base/units.h"
#include "os/descriptor_io.h"
#include "os/orphan_guard.h"

namespace csi_shim {
namespace {

// What RaiseDescriptorLimit found. A program that uses select(2) breaks under a higher one.
std::optional<rlimit> inherited_descriptor_limit;

constexpr int kProblemFd = 3;  // In a child: where it says why it cannot run its program.

std::vector<char*> PointersTo(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentWith(const std::vector<std::string>& added) {
  std::vector<std::string> merged = added;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view ours = *entry;
    const std::string_view name = ours.substr(0, ours.find('=') + 1);
    const auto replaces = [&](const std::string& other) { return other.starts_with(name); };
    // With these a child could tell systemd that we are ready, or alive.
    const bool is_ours_alone = name == "NOTIFY_SOCKET=" || name.starts_with("WATCHDOG_");
    if (!is_ours_alone && std::ranges::none_of(added, replaces)) merged.emplace_back(ours);
  }
  return merged;
}

// One output stream of a child.
class Capture {
 public:
  Result<void> Open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return OsError("creating", "a pipe");
    ours_.Reset(ends[0]);
    theirs_.Reset(ends[1]);
    fcntl(ours_.get(), F_SETFL, O_NONBLOCK);
    return {};
  }

  int ours() const { return ours_.get(); }
  UniqueFd TakeTheirs() { return std::move(theirs_); }

  // Appends what is waiting, and stops early once `text` is longer than `limit`.
  void DrainInto(std::string& text, std::size_t limit) {
    std::array<char, 16384> buffer;
    while (ours_ && text.size() <= limit) {
      const ssize_t count = read(ours_.get(), buffer.data(), buffer.size());
      if (count < 0) return;
      if (count == 0) ours_.Reset();
      text.append(buffer.data(), count);
    }
  }

 private:
  UniqueFd ours_;
  UniqueFd theirs_;
};

// Where a program may be. A service's PATH can lack the administrator's directories.
std::vector<std::string> SpellingsOf(const std::string& name) {
  if (name.find('/') != std::string::npos) return {name};
  return {name, "/usr/sbin/" + name, "/sbin/" + name};
}

// These three run in a forked child.

[[noreturn]] void ReportErrno() {
  const auto problem = static_cast<char>(errno);
  std::ignore = write(kProblemFd, &problem, 1);
  _exit(EXIT_FAILURE);
}

[[noreturn]] void Execute(const std::vector<std::string>& spellings, char* const* arguments,
                          char* const* variables) {
  if (inherited_descriptor_limit) setrlimit(RLIMIT_NOFILE, &*inherited_descriptor_limit);
  for (const std::string& path : spellings) {
    // execvpe would hand a file that is no program to a shell.
    (path.find('/') == std::string::npos ? execvpe : execve)(path.c_str(), arguments, variables);
    if (errno != ENOENT) break;
  }
  ReportErrno();
}

// A program's exit code would go to any waitpid(-1) in the process around us. So this returns in a
// grandchild, while the child stays its parent, and ends with its code.
void ForkUnderSupervisor() {
  const pid_t supervisor = getpid();
  const pid_t pid = Child::ForkUnseen();
  if (pid < 0) ReportErrno();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor) _exit(EXIT_FAILURE);
    return;
  }
  closefrom(0);
  int status = 0;
  waitpid(pid, &status, __WALL);
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

// Not by posix_spawn, which tells a pid only once the program runs: we could be killed before
// passing it on. Here the child tells the guard, which may be null.
Result<Child> StartChild(const Program& program, int stdout_fd, int stderr_fd, bool is_supervised,
                         OrphanGuard* guard) {
  const std::vector<std::string> spellings = SpellingsOf(program.arguments.at(0));
  const std::vector<std::string> environment = EnvironmentWith(program.environment);
  const std::vector<char*> arguments = PointersTo(program.arguments);
  const std::vector<char*> variables = PointersTo(environment);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return OsError("creating", "a pipe");
  const UniqueFd problems(ends[0]);
  UniqueFd theirs(ends[1]);

  const pid_t parent = getpid();
  const pid_t pid = Child::ForkUnseen();
  if (pid < 0) return OsError("running", arguments[0]).WithHint("");
  if (pid == 0) {
    setpgid(0, 0);
    if (guard != nullptr) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != parent) _exit(EXIT_FAILURE);
      guard->Cover(getpid());
    }
    for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    dup2(stdout_fd, STDOUT_FILENO);
    dup2(stderr_fd, STDERR_FILENO);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup3(theirs.get(), kProblemFd, O_CLOEXEC);
    closefrom(kProblemFd + 1);
    if (is_supervised) ForkUnderSupervisor();
    Execute(spellings, arguments.data(), variables.data());
  }
  theirs.Reset();
  auto child = Child::Adopt(pid);
  const std::string problem = CSI_TRY(ReadToEnd(problems.get(), 1, "a pipe"));
  if (problem.empty()) return child;
  return OsError("running", arguments[0], static_cast<unsigned char>(problem[0])).WithHint("");
}

}  // namespace

void RaiseDescriptorLimit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  inherited_descriptor_limit = limit;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

Result<Child> StartProgram(const Program& program, int stdout_fd, int stderr_fd) {
  return StartChild(program, stdout_fd, stderr_fd, /*is_supervised=*/false, nullptr);
}

Result<ProgramResult> RunProgram(const Program& program, const Call& call,
                                 std::size_t output_limit) {
  ProgramResult result;
  CSI_TRY(RunProgramInto(result, program, call, output_limit));
  return result;
}

Result<void> RunProgramInto(ProgramResult& result, const Program& program, const Call& call,
                            std::size_t output_limit) {
  std::optional<OrphanGuard> guard;
  if (program.dies_with_us) guard.emplace(CSI_TRY(OrphanGuard::Start()));
  Capture out;
  Capture err;
  CSI_TRY(out.Open());
  CSI_TRY(err.Open());
  auto started = StartChild(program, out.TakeTheirs().get(), err.TakeTheirs().get(),
                            /*is_supervised=*/true, guard ? &*guard : nullptr);
  if (!started) return started.error();
  Child& child = *started;

  const std::string& name = program.arguments.front();
  const TimePoint deadline = DeadlineOf(call);
  while (true) {
    WaitUntilReadable({out.ours(), err.ours(), child.exit_fd()}, deadline, call.stop);
    // The exit ends the wait, not the pipes' end: a daemon that it started may keep them open.
    const TimePoint now = std::chrono::steady_clock::now();
    const std::optional<int> exit_code = child.Wait(now);
    out.DrainInto(result.out, output_limit);
    err.DrainInto(result.err, output_limit);
    if (std::max(result.out.size(), result.err.size()) > output_limit) {
      return Retry("{} printed more than {}", name,
                   FormatSize(static_cast<std::int64_t>(output_limit)));
    }
    if (exit_code) {
      result.exit_code = *exit_code;
      return {};
    }
    if (call.stop.stop_requested()) return Retry("{} was cancelled", name);
    if (now >= deadline) return Retry("{} did not end in {}", name, FormatDuration(call.timeout));
  }
}

}  // namespace csi_shim
