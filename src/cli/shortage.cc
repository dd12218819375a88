#include "cli/shortage.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <exception>
#include <new>
#include <string_view>
#include <system_error>
#include <tuple>

#include "csi_shim/result.h"

namespace csi_shim::cli {
namespace {

std::terminate_handler earlier_terminate = nullptr;

void ExitIfShort(int os_error) {
  if (os_error != ENOMEM && os_error != EAGAIN && os_error != EMFILE && os_error != ENFILE) return;
  constexpr std::string_view kMessage =
      "csi-shim: there is no room for more memory, threads or open files\n"
      "  raise this process's limits, and repeat this\n";
  std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(static_cast<int>(ErrorCode::kRetry));
}

// gRPC aborts where a system call fails, and errno is all that tells why. Any other abort, such as
// a watchdog's, ends the process with a core.
void OnAbort(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_pid == getpid()) ExitIfShort(errno);
  std::raise(signal);
}

void OnTerminate() {
  try {
    if (const std::exception_ptr thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    ExitIfShort(ENOMEM);
  } catch (const std::system_error& problem) {
    ExitIfShort(problem.code().value());
  } catch (...) {  // NOLINT(bugprone-empty-catch): that is a bug of ours, which aborts below.
  }
  std::signal(SIGABRT, SIG_DFL);
  earlier_terminate();
}

}  // namespace

void ExitOnShortage() {
  earlier_terminate = std::set_terminate(OnTerminate);
  struct sigaction on_abort = {};
  on_abort.sa_sigaction = OnAbort;
  on_abort.sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER;
  sigaction(SIGABRT, &on_abort, nullptr);
}

}  // namespace csi_shim::cli
