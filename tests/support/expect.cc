#include "support/expect.h"

#include <cstdlib>
#include <thread>

namespace csi_shim::test {

bool Eventually(const std::function<bool()>& condition, Duration limit) {
  const TimePoint deadline = std::chrono::steady_clock::now() + limit;
  for (Duration pause{1}; !condition(); pause = std::min(pause * 2, Duration(50))) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

bool IsRealRoot() { return std::getenv("CSI_SHIM_TEST_IN_USER_NAMESPACE") == nullptr; }

bool SkipsAreForbidden() { return std::getenv("CSI_SHIM_NO_SKIPS") != nullptr; }

}  // namespace csi_shim::test
