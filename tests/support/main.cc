// Every test program runs in a private mount namespace, so no mount of a test reaches the machine.
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>
#include <vector>

// A sanitizer's report must not pass for the command's own exit code 1. Undefined behaviour traps,
// since tables for UBSan's messages make every process slow to start, and ASan prints the stack.
// Every fork copies the page tables of the quarantine, which by default grows to 256 MiB.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "exitcode=99:handle_sigill=1:quarantine_size_mb=8";
}

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  constexpr const char* kUnprivileged = "CSI_SHIM_TEST_IN_USER_NAMESPACE";
  const bool only_lists = argc > 1 && std::string_view(argv[1]) == "--gtest_list_tests";
  if (!only_lists && geteuid() != 0 && std::getenv(kUnprivileged) == nullptr) {
    setenv(kUnprivileged, "1", 1);
    std::vector<const char*> command = {"unshare", "--user", "--map-root-user", "--"};
    command.insert(command.end(), argv, argv + argc + 1);
    execvp(command.front(), const_cast<char* const*>(command.data()));
  }
  if (!only_lists && (unshare(CLONE_NEWNS) != 0 ||
                      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)) {
    std::perror("the tests need root or user namespaces to make a private mount namespace");
    return EXIT_FAILURE;
  }
  std::signal(SIGPIPE, SIG_IGN);
  for (const char* name : {"CSI_SHIM_ROOT", "CSI_ENDPOINT", "NOTIFY_SOCKET", "KUBECONFIG"}) {
    unsetenv(name);
  }
  setenv("ASAN_OPTIONS", __asan_default_options(), 0);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
