#include <csignal>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "daemon_rig/daemon_test.h"

namespace csi_shim::test {
namespace {

using Watching = DaemonTest;

bool IsRemoval(const FeedEvent& event) { return event.type == FeedEvent::Type::kRemoved; }

TEST_F(Watching, PrintsASnapshotAndThenEachChange) {
  StartDaemon();
  ApplyAndWait({Want("v", "a")});
  Background watch(OnRoot({"watch", "--json"}));
  ASSERT_TRUE(Eventually([&] { return watch.out().find("synced") != std::string::npos; }));
  ApplyAndWait({});
  ASSERT_TRUE(Eventually([&] { return watch.out().find("removed") != std::string::npos; }));
  const ProgramResult ended = watch.Stop(SIGINT);
  EXPECT_THAT(ended, Exits(0));

  std::vector<nlohmann::json> lines;
  for (const auto line : Split(Trim(ended.out), '\n')) lines.push_back(nlohmann::json::parse(line));
  ASSERT_GE(lines.size(), 4);
  EXPECT_EQ(lines[0]["type"], "snapshot");
  EXPECT_EQ(lines[0]["volume"], "v");
  EXPECT_EQ(lines[0]["inUse"], true);
  EXPECT_EQ(lines[1]["type"], "synced");
  EXPECT_EQ(lines.back()["driver"], driver().name());
  EXPECT_GT(lines.back()["revision"], lines[1]["revision"]);
}

TEST_F(Watching, ReportsUseBeforeTheStageAndItsEndBeforeTheDetach) {
  const Barrier staging;
  const Barrier detaching;
  driver().Next(Rpc::kStage, WaitAt(staging));
  driver().Next(Rpc::kDetach, WaitAt(detaching));
  StartDaemon();
  const Watcher watcher(Api());
  Apply({Want("v", "a")});
  EXPECT_TRUE(watcher.EventuallySees(
      [](const FeedEvent& event) { return event.volume && event.volume->in_use; }));
  staging.Open();
  ApplyAndWait({Want("v", "a")});
  Apply({});
  detaching.AwaitArrivals();
  EXPECT_TRUE(Eventually([&] {
    const auto last = watcher.events().back().volume;
    return !last->in_use && last->attached == true;
  }));
}

TEST_F(Watching, ResumesWithinOneRunAndStartsOverAfterARestart) {
  StartDaemon();
  ApplyAndWait({Want("v", "a"), Want("w", "b")});
  const std::uint64_t seen = Watcher(Api()).events().back().revision;
  ApplyAndWait({Want("w", "b")});

  const Watcher resumed(Api(), seen);
  ASSERT_TRUE(resumed.EventuallySees(IsRemoval));
  EXPECT_EQ(resumed.events().front().revision, seen + 1);

  StopDaemon(SIGKILL);
  StartDaemon();
  const Watcher late(Api(), seen);
  ASSERT_TRUE(Eventually([&] { return late.events().size() >= 3; }));
  EXPECT_EQ(late.events()[0].type, FeedEvent::Type::kReset);
  EXPECT_EQ(late.events()[1].volume->volume->handle, "w");
  EXPECT_EQ(late.events()[2].type, FeedEvent::Type::kSynced);
}

}  // namespace
}  // namespace csi_shim::test
