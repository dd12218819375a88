#include "reconcile/scheduler.h"

#include <map>
#include <random>
#include <set>

#include "support/expect.h"

namespace csi_shim::test {
namespace {

using namespace std::chrono_literals;

TEST(Backoff, DoublesFromHalfASecondToTwoMinutes) {
  Backoff exact({.jitter = 0}, 0);
  EXPECT_EQ(exact.After(1), 500ms);
  EXPECT_EQ(exact.After(2), 1s);
  EXPECT_EQ(exact.After(8), 64s);
  EXPECT_EQ(exact.After(9), 2min);
  EXPECT_EQ(exact.After(UINT64_MAX), 2min);
}

TEST(Backoff, JitterSpreadsDelaysBelowTheLimitAndReplaysFromASeed) {
  Backoff first({}, 7);
  Backoff second({}, 7);
  std::set<Duration> delays;
  for (int i = 0; i < 100; ++i) {
    const Duration delay = first.After(20);
    EXPECT_EQ(delay, second.After(20));
    delays.insert(delay);
  }
  EXPECT_GT(delays.size(), 90U);
  EXPECT_GE(*delays.begin(), 96s);
  EXPECT_LE(*delays.rbegin(), 2min);
}

class SchedulerTest : public testing::Test {
 protected:
  // A key's group is its first letter.
  void Mark(const std::string& key, OnBackoff on_backoff = OnBackoff::kRespect,
            Duration delay = {}) {
    scheduler.Mark(key, key.substr(0, 1), now + delay, on_backoff);
  }
  std::string Take() { return scheduler.Take(now).value_or(""); }
  void Done(const std::string& key) { scheduler.Finish(key, RunOutcome::kDone, now); }
  void Fail(const std::string& key) { scheduler.Finish(key, RunOutcome::kFailed, now); }
  void RunAndFail(const std::string& key) {
    now = std::max(now, scheduler.NextAttempt(key).value());
    ASSERT_EQ(Take(), key);
    Fail(key);
  }

  Scheduler scheduler{{.max_running_per_group = 2, .backoff = {.jitter = 0}}};
  TimePoint now;
};

TEST_F(SchedulerTest, MarksCoalesceAndKeepTheirOrder) {
  for (const char* key : {"b", "a", "b"}) Mark(key);
  EXPECT_EQ(Take(), "b");
  EXPECT_EQ(Take(), "a");
  EXPECT_EQ(Take(), "");
  Done("a");
  Done("b");
  EXPECT_EQ(scheduler.waiting() + scheduler.running(), 0U);
  EXPECT_EQ(scheduler.NextDue(), std::nullopt);
}

TEST_F(SchedulerTest, KeyMarkedWhileRunningRunsOnceMoreBehindTheOthers) {
  Mark("a");
  ASSERT_EQ(Take(), "a");
  Mark("a");
  Mark("a", OnBackoff::kReset);
  EXPECT_EQ(Take(), "");
  now += 1s;
  Mark("b");
  Done("a");
  EXPECT_EQ(Take(), "b");
  EXPECT_EQ(Take(), "a");
  Done("a");
  EXPECT_EQ(Take(), "");
}

TEST_F(SchedulerTest, FullGroupHoldsUpNoOther) {
  for (const char* key : {"a1", "a2", "a3", "b1"}) Mark(key);
  EXPECT_THAT((std::vector{Take(), Take(), Take(), Take()}), ElementsAre("a1", "a2", "b1", ""));
  EXPECT_EQ(scheduler.NextDue(), std::nullopt);
  Done("a2");
  EXPECT_EQ(Take(), "a3");
}

TEST_F(SchedulerTest, OnlyAResettingMarkCutsTheBackoffShort) {
  Mark("a");
  RunAndFail("a");
  RunAndFail("a");
  Mark("a");
  EXPECT_EQ(scheduler.NextAttempt("a"), now + 1s);
  EXPECT_EQ(Take(), "");
  Mark("a", OnBackoff::kReset);
  ASSERT_EQ(Take(), "a");
  Fail("a");
  EXPECT_EQ(scheduler.NextDue(), now + 500ms);
}

TEST_F(SchedulerTest, FailureOfARunThatPredatesAResetOrAWakeIsNotHeldAgainstTheKey) {
  Mark("a");
  ASSERT_EQ(Take(), "a");
  Mark("a", OnBackoff::kReset);
  Fail("a");
  ASSERT_EQ(Take(), "a");
  scheduler.WakeGroup("a");
  Fail("a");
  ASSERT_EQ(Take(), "a");
  Mark("a");
  Fail("a");
  EXPECT_EQ(scheduler.NextAttempt("a"), now + 500ms);
}

TEST_F(SchedulerTest, WakesOnlyTheBackedOffKeysOfOneGroup) {
  for (const char* key : {"a1", "b1"}) {
    Mark(key);
    RunAndFail(key);
  }
  Mark("a2", OnBackoff::kRespect, 1min);
  scheduler.WakeGroup("a");
  scheduler.WakeGroup("unknown");
  EXPECT_EQ(Take(), "a1");
  EXPECT_EQ(Take(), "");
}

TEST_F(SchedulerTest, EarliestOfTwoMarksWins) {
  for (const Duration delay : {9s, 3s, 5s}) Mark("a", OnBackoff::kReset, delay);
  EXPECT_EQ(Take(), "");
  now += 3s;
  ASSERT_EQ(Take(), "a");
  Mark("a", OnBackoff::kRespect, 7s);
  Done("a");
  EXPECT_EQ(scheduler.NextAttempt("a"), now + 7s);
}

TEST_F(SchedulerTest, RandomUseLosesNoMarkAndBreaksNoCap) {
  std::mt19937 random(1);
  std::set<std::string> owed;
  std::map<char, std::set<std::string>> running;
  for (int step = 0; step < 20'000 || !owed.empty() || scheduler.running() > 0; ++step) {
    ASSERT_LT(step, 100'000) << "a key never ran";
    const bool winding_down = step >= 20'000;
    const std::string key = {"abc"[random() % 3], "12345"[random() % 5]};
    now += Duration(random() % 100);
    const auto action = random() % 8;
    if (action < 2 && !winding_down) {
      Mark(key, action == 0 ? OnBackoff::kReset : OnBackoff::kRespect, Duration(random() % 200));
      owed.insert(key);
    } else if (action == 2) {
      scheduler.WakeGroup(key.substr(0, 1));
    } else if (action == 3) {
      const bool is_due = scheduler.NextDue().value_or(TimePoint::max()) <= now;
      const std::string taken = Take();
      ASSERT_EQ(!taken.empty(), is_due);
      if (!is_due) continue;
      ASSERT_EQ(owed.erase(taken), 1U);
      ASSERT_TRUE(running[taken[0]].insert(taken).second);
      ASSERT_LE(running[taken[0]].size(), 2U);
    } else if (running[key[0]].erase(key) == 1) {
      const bool fails = action == 4 && !winding_down;
      scheduler.Finish(key, fails ? RunOutcome::kFailed : RunOutcome::kDone, now);
      if (fails) owed.insert(key);
    }
  }
  EXPECT_EQ(scheduler.waiting(), 0U);
}

}  // namespace
}  // namespace csi_shim::test
