#include "base/shared_run.h"

#include <atomic>
#include <thread>

#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(SharedRun, EachGetsARunThatBeganAfterItAskedAndRunsNeverOverlap) {
  constexpr int kThreads = 16;
  constexpr int kEach = 200;
  SharedRun<int> run;
  std::atomic<int> asked = 0;
  int runs = 0;  // Not atomic, so that ThreadSanitizer sees an overlap.
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < kEach; ++i) {
        const int turn = ++asked;
        EXPECT_LE(turn, run.Join([&] {
          const int seen = asked;
          // All of them ask during the first, so they must share.
          if (++runs == 1) std::ignore = Eventually([&] { return asked >= kThreads; });
          std::this_thread::yield();
          return seen;
        }));
      }
    });
  }
  threads.clear();
  EXPECT_LT(runs, kThreads * kEach);
}

}  // namespace
}  // namespace csi_shim::test
