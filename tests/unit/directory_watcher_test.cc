#include "os/directory_watcher.h"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <shared_mutex>

#include "os/descriptor_io.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

class DirectoryWatcherTest : public testing::Test {
 protected:
  void Start(Duration resync_period = Duration::max()) {
    watcher.emplace(top, resync_period, [&](const DirectoryChanges& changes) -> Result<void> {
      const std::shared_lock waits_for_test(paused);
      const std::lock_guard lock(mutex);
      seen.rescan |= changes.rescan;
      seen.paths.insert(changes.paths.begin(), changes.paths.end());
      if (failures_left == 0) return {};
      --failures_left;
      return Failed("cannot look");
    });
    ASSERT_TRUE(ReportsRescan());
  }

  bool Reports(const AbsolutePath& path) {
    return Eventually([&] {
      const std::lock_guard lock(mutex);
      return seen.paths.erase(path) > 0;
    });
  }

  bool ReportsRescan() {
    return Eventually([&] {
      const std::lock_guard lock(mutex);
      return std::exchange(seen.rescan, false);
    });
  }

  // A write may come before its directory is watched, and then only the directory is reported.
  bool ComesToWatch(const AbsolutePath& directory) {
    return Eventually([&] {
      WriteText(directory / "probe", "");
      const std::lock_guard lock(mutex);
      return seen.paths.erase(directory / "probe") > 0;
    });
  }

  Sandbox box;
  AbsolutePath top = box / "parent/top";
  std::shared_mutex paused;
  std::mutex mutex;
  DirectoryChanges seen;
  int failures_left = 0;
  std::optional<DirectoryWatcher> watcher;
};

TEST_F(DirectoryWatcherTest, ReportsEveryKindOfChangeAtAnyDepth) {
  for (const char* name : {"written", "chmod", "removed", "from"})
    WriteText(top / "a/b" / name, "");
  Start();
  WriteText(top / "a/b/written", "more");
  ASSERT_EQ(chmod((top / "a/b/chmod").c_str(), 0700), 0);
  std::filesystem::remove((top / "a/b/removed").str());
  std::filesystem::rename((top / "a/b/from").str(), (top / "a/b/to").str());
  for (const char* name : {"written", "chmod", "removed", "from", "to"}) {
    EXPECT_TRUE(Reports(top / "a/b" / name)) << name;
  }
}

TEST_F(DirectoryWatcherTest, KnowsARenamedSubdirectoryByItsNewName) {
  MakeDirectory(top / "old/deep");
  Start();
  std::filesystem::rename((top / "old").str(), (top / "new").str());
  ASSERT_TRUE(Reports(top / "old"));
  ASSERT_TRUE(Reports(top / "new"));
  WriteText(top / "new/deep/file", "");
  EXPECT_TRUE(Reports(top / "new/deep/file"));
}

TEST_F(DirectoryWatcherTest, IgnoresDotNamesMountsAndNeighbours) {
  MakeDirectory(top / ".hidden");
  MountTmpfs(top / "mounted");
  Start();
  for (const char* name : {".file", ".hidden/file", "mounted/file"}) WriteText(top / name, "");
  WriteText(box / "parent/neighbour", "");
  MakeDirectory(top / "last");
  ASSERT_TRUE(Reports(top / "last"));
  watcher.reset();
  EXPECT_THAT(seen.paths, IsEmpty());
}

TEST_F(DirectoryWatcherTest, FollowsADirectoryThatAppearsGoesAndReturns) {
  Start();
  EXPECT_FALSE(Exists(box / "parent"));
  MakeDirectory(top / "first");
  EXPECT_TRUE(ComesToWatch(top / "first"));
  std::filesystem::remove_all(top.Parent().str());
  EXPECT_TRUE(ComesToWatch(top / "second"));
  std::filesystem::rename(top.Parent().str(), (box / "elsewhere").str());
  EXPECT_TRUE(ComesToWatch(top / "third"));
}

TEST_F(DirectoryWatcherTest, AlsoWatchesAPathOutside) {
  Start();
  const auto watch = watcher->AlsoWatch(box / "not/yet/there");
  WriteText(*watch, "");
  EXPECT_TRUE(Reports(*watch));
}

TEST_F(DirectoryWatcherTest, RescansEveryPeriod) {
  Start(std::chrono::milliseconds(1));
  EXPECT_TRUE(ReportsRescan());
}

TEST_F(DirectoryWatcherTest, RescansAfterTheListenerFailed) {
  failures_left = 1;
  Start();
  EXPECT_TRUE(ReportsRescan());
}

TEST_F(DirectoryWatcherTest, RescansWhenTheKernelsQueueOverflows) {
  const int room = std::stoi(Must(ReadFile("/proc/sys/fs/inotify/max_queued_events", 100)));
  SKIP_UNLESS(room <= 1 << 20, "the inotify queue is too long to fill");
  for (const char* name : {"0", "1"}) WriteText(top / name, "");
  Start();
  {
    const std::lock_guard lock(paused);
    // Two files in turn, as the kernel merges equal events; and more than one read can take.
    for (int i = 0; i < room + 5000; ++i) chmod((top / std::to_string(i % 2)).c_str(), 0600);
    MakeDirectory(top / "unreported");
  }
  ASSERT_TRUE(ReportsRescan());
  WriteText(top / "unreported/file", "");
  EXPECT_TRUE(Reports(top / "unreported/file"));
}

// A user namespace has inotify limits of its own, so the test runs itself again inside one.
TEST_F(DirectoryWatcherTest, RescansWhileInotifyIsExhaustedAndThenRecovers) {
  const Words in_namespace = {"unshare", "--user", "--map-root-user", "--"};
  constexpr const char* kLimit = "CSI_SHIM_TEST_INOTIFY_LIMIT";
  if (const char* limit = std::getenv(kLimit)) {
    const auto set_limit = [&](const char* value) {
      return RunToEnd({"sh", "-c", R"(echo "$0" >"/proc/sys/user/$1")", value, limit});
    };
    ASSERT_THAT(set_limit("0"), Exits(0));
    Start();
    EXPECT_TRUE(ReportsRescan());
    ASSERT_THAT(set_limit("100"), Exits(0));
    EXPECT_TRUE(ComesToWatch(top));
    return;
  }
  SKIP_UNLESS(RunToEnd(in_namespace + Words{"test", "-w", "/proc/sys/user/max_inotify_watches"})
                      .exit_code == 0,
              "it needs a user namespace with a writable /proc/sys");
  const auto* self = testing::UnitTest::GetInstance()->current_test_info();
  const Words again = {BuiltProgram("unit_tests"),
                       fmt::format("--gtest_filter={}.{}", self->test_suite_name(), self->name())};
  for (const char* limit : {"max_inotify_watches", "max_inotify_instances"}) {
    EXPECT_THAT(RunToEnd(in_namespace + again, {fmt::format("{}={}", kLimit, limit)}),
                ExitsSaying(0, "1 test."));
  }
}

}  // namespace
}  // namespace csi_shim::test
