#include "reconcile/work_queue.h"

#include <array>
#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "os/child.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

using namespace std::chrono_literals;

bool Drains(const WorkQueue& queue) {
  return Eventually([&] {
    const QueueDepth depth = queue.Depth();
    return depth.waiting + depth.running == 0;
  });
}

TEST(WorkQueue, GrowsToRunKeysSideBySideAndShrinksAfterwards) {
  std::latch all_running(20);
  WorkQueue queue(
      [&](const std::string&, std::stop_token) {
        all_running.arrive_and_wait();
        return RunOutcome::kDone;
      },
      {.worker_idle_time = 10ms});
  for (int i = 0; i < 20; ++i) queue.Mark(std::to_string(i), "driver", OnBackoff::kReset);
  EXPECT_TRUE(Drains(queue));
  EXPECT_TRUE(Eventually([&] { return queue.Depth().workers == 0; }));
}

TEST(WorkQueue, RetriesUntilTheHandlerSucceeds) {
  std::atomic<int> runs = 0;
  WorkQueue queue(
      [&](const std::string&, std::stop_token) {
        return ++runs < 4 ? RunOutcome::kFailed : RunOutcome::kDone;
      },
      {.scheduling = {.backoff = {.first = 1ms}}});
  queue.Mark("a", "driver", OnBackoff::kReset);
  EXPECT_TRUE(Drains(queue));
  EXPECT_EQ(runs, 4);
}

TEST(WorkQueue, BackedOffKeyHoldsNoWorkerAndRunsWhenItsGroupWakes) {
  std::atomic<int> runs = 0;
  WorkQueue queue(
      [&](const std::string&, std::stop_token) {
        return ++runs == 1 ? RunOutcome::kFailed : RunOutcome::kDone;
      },
      {.scheduling = {.backoff = {.first = 10h, .longest = 10h}}, .worker_idle_time = 1ms});
  queue.Mark("a", "driver", OnBackoff::kReset);
  ASSERT_TRUE(Eventually([&] { return runs == 1 && queue.Depth().workers == 0; }));
  EXPECT_GT(queue.NextAttempt("a"), std::chrono::steady_clock::now() + 1h);
  queue.WakeGroup("driver");
  EXPECT_TRUE(Drains(queue));
  EXPECT_EQ(runs, 2);
}

TEST(WorkQueue, RunsNoKeyBeforeItsTime) {
  std::promise<TimePoint> started;
  WorkQueue queue([&](const std::string&, std::stop_token) {
    started.set_value(std::chrono::steady_clock::now());
    return RunOutcome::kDone;
  });
  const TimePoint later = std::chrono::steady_clock::now() + 30ms;
  queue.Mark("a", "driver", OnBackoff::kReset, later);
  EXPECT_GE(started.get_future().get(), later);
}

TEST(WorkQueue, EveryKeySeesItsLastChangeAndNeverRunsTwiceAtOnce) {
  struct Item {
    std::atomic<int> wanted = 0;
    std::atomic<bool> busy = false;
    int seen = 0;
  };
  std::array<Item, 8> items;
  WorkQueue queue(
      [&](const std::string& key, std::stop_token) {
        Item& item = items.at(std::stoi(key));
        EXPECT_FALSE(item.busy.exchange(true));
        item.seen = item.wanted;
        std::this_thread::yield();
        item.busy = false;
        return RunOutcome::kDone;
      },
      {.scheduling = {.max_running_per_group = 3}, .worker_idle_time = 0ms});
  const auto churn = [&] {
    for (std::size_t i = 0; i < 1000 * items.size(); ++i) {
      ++items.at(i % items.size()).wanted;
      queue.Mark(std::to_string(i % items.size()), std::to_string(i % 2), OnBackoff::kRespect);
    }
  };
  std::jthread other(churn);
  churn();
  other.join();
  ASSERT_TRUE(Drains(queue));
  for (const Item& item : items) EXPECT_EQ(item.seen, 2000);
}

TEST(WorkQueue, StopCancelsWhatRunsAndStartsNothingMore) {
  std::atomic<int> runs = 0;
  WorkQueue queue(
      [&](const std::string&, std::stop_token stop) {
        ++runs;
        WaitUntilReadable({}, TimePoint::max(), stop);
        return RunOutcome::kDone;
      },
      {.scheduling = {.max_running_per_group = 1}});
  for (const char* key : {"a", "b"}) queue.Mark(key, "driver", OnBackoff::kReset);
  ASSERT_TRUE(Eventually([&] { return runs == 1; }));
  EXPECT_TRUE(queue.Stop(TimePoint::max()));
  EXPECT_EQ(runs, 1);
}

TEST(WorkQueue, StopGivesUpOnAStuckHandler) {
  auto stuck = std::make_shared<std::latch>(2);
  const std::weak_ptr<std::latch> handler_lives = stuck;
  {
    std::atomic<bool> entered = false;
    WorkQueue queue([stuck, &entered](const std::string&, std::stop_token) {
      entered = true;
      stuck->arrive_and_wait();
      return RunOutcome::kDone;
    });
    queue.Mark("a", "driver", OnBackoff::kReset);
    ASSERT_TRUE(Eventually([&] { return entered.load(); }));
    EXPECT_FALSE(queue.Stop(std::chrono::steady_clock::now() + 10ms));
  }
  std::exchange(stuck, nullptr)->count_down();
  EXPECT_TRUE(Eventually([&] { return handler_lives.expired(); }));
}

}  // namespace
}  // namespace csi_shim::test
