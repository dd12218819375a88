#include "cli/interrupt.h"

#include <unistd.h>

#include <csignal>
#include <thread>

#include "csi_shim/result.h"
#include "os/system_clock.h"

namespace csi_shim::cli {

std::stop_token StopOnInterrupt() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const std::stop_source source;
  std::thread([signals, source] {
    int received = 0;
    sigwait(&signals, &received);
    source.request_stop();
    // timeout(1) signals both the process and its group, which is one interrupt and not two.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    constexpr timespec kNoWait = {};
    while (sigtimedwait(&signals, nullptr, &kNoWait) > 0) {
    }
    sigwait(&signals, &received);
    _exit(static_cast<int>(ErrorCode::kRetry));
  }).detach();
  return source.get_token();
}

void WaitForStop(std::stop_token stop) {
  while (!stop.stop_requested()) SystemClock().Sleep(std::chrono::hours(24), stop);
}

}  // namespace csi_shim::cli
