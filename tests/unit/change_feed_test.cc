#include "reconcile/change_feed.h"

#include <set>
#include <thread>

#include "support/expect.h"

namespace csi_shim::test {
namespace {

VolumeReport ReportNamed(const std::string& name, std::string last_error = "") {
  return {.key = VolumeKey::FromDirectories("d", name), .last_error = std::move(last_error)};
}

std::vector<std::string> TypesOf(const std::vector<FeedEvent>& events) {
  std::vector<std::string> types;
  types.reserve(events.size());
  for (const FeedEvent& event : events) types.emplace_back(NameOf(event.type));
  return types;
}

TEST(ChangeFeed, MakesAnEventOnlyOfAChange) {
  ChangeFeed feed(100);
  feed.Put(ReportNamed("a"));
  feed.Put(ReportNamed("a"));
  feed.Remove(ReportNamed("never").key);
  feed.Remove(ReportNamed("a").key);
  EXPECT_THAT(TypesOf(feed.After(100, {})), ElementsAre("changed", "removed"));
  EXPECT_THAT(feed.After(102, {.timeout = Duration(1)}), IsEmpty());
}

TEST(ChangeFeed, TellsAReaderThatFellTooFarBehindToStartOver) {
  ChangeFeed feed(100, /*history=*/4);
  for (int i = 0; i < 10; ++i) feed.Put(ReportNamed("a", std::to_string(i)));
  EXPECT_THAT(feed.After(106, {}), SizeIs(4));
  for (const std::uint64_t revision : {105, 999}) {
    const auto events = feed.After(revision, {});
    ASSERT_THAT(TypesOf(events), ElementsAre("reset", "snapshot", "synced"));
    EXPECT_EQ(events[1].volume->last_error, "9");
    EXPECT_EQ(events[2].revision, 110);
  }
}

TEST(ChangeFeed, AReaderEndsWithTheWritersLastWordsHoweverItLags) {
  ChangeFeed feed(0, /*history=*/16);
  constexpr int kWriters = 4;
  std::vector<std::jthread> writers;
  writers.reserve(kWriters);
  for (int writer = 0; writer < kWriters; ++writer) {
    writers.emplace_back([&feed, name = std::to_string(writer)] {
      for (int i = 0; i < 500; ++i) feed.Put(ReportNamed(name, std::to_string(i)));
      feed.Put(ReportNamed(name, "last"));
    });
  }
  std::set<VolumeKey> finished;
  for (std::uint64_t revision = 0; finished.size() < kWriters;) {
    const auto events = feed.After(revision, {});
    ASSERT_THAT(events, Not(IsEmpty()));
    for (const FeedEvent& event : events) {
      ASSERT_GE(event.revision, std::exchange(revision, event.revision));
      if (event.volume && event.volume->last_error == "last") finished.insert(event.volume->key);
    }
  }
}

}  // namespace
}  // namespace csi_shim::test
