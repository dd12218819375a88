#include "flex/prober.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <filesystem>

#include "flex/flex_host.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kAttaches = "init) ok ;;";

// Unless a test says otherwise, no resync can come to the rescue.
class FlexProber : public FlexHost {
 protected:
  // The drivers in order, each with a "!" if it is not ready and a "+" if it attaches.
  Words Listed() {
    Words names;
    for (const auto& [installation, loaded] : Must(prober->List({}))) {
      const char* mark = !loaded ? "!" : (*loaded)->capabilities().attach ? "+" : "";
      names.push_back(installation.Name().substr(sizeof "test") + mark);
    }
    return names;
  }

  bool Lists(const Words& names) {
    return Eventually([&] { return Listed() == names; });
  }

  // Gives an `init` that should not happen the time to: a new driver is loaded twice.
  void LetMarksDrain() {
    for (const char* cases : {"", kAttaches}) {
      Install("zz", cases);
      ASSERT_TRUE(Eventually([&] {
        const Words names = Listed();
        return !names.empty() && names.back() == (*cases == '\0' ? "zz" : "zz+");
      }));
    }
  }

  std::atomic<int> changes = 0;
  flex::ProberOptions options = {.directory = flex_dir,
                                 .resync_period = Duration::max(),
                                 .on_change = [this](const std::string&) { ++changes; },
                                 .init_timeout = 1h,
                                 .init_interval = 200ms,
                                 .settle_time = 20ms};
  std::optional<flex::Prober> prober;
};

TEST_F(FlexProber, TouchingOneOfAHundredRunsOneInit) {
  Words names;
  for (int i = 100; i < 200; ++i) Install(names.emplace_back(std::to_string(i)));
  prober.emplace(options);
  ASSERT_TRUE(Lists(names));
  ASSERT_EQ(utimensat(AT_FDCWD, (HomeOf("150") / "150").c_str(), nullptr, 0), 0);
  ASSERT_TRUE(Eventually([&] { return changes == 101; }));
  LetMarksDrain();
  for (const std::string& name : names) EXPECT_EQ(Count(name, "init"), name == "150" ? 2U : 1U);
}

TEST_F(FlexProber, TenThousandWritesRunFewInitsAndTheLastVersionIsLoaded) {
  options.init_interval = flex::ProberOptions().init_interval;
  Install("busy");
  Install("idle");
  prober.emplace(options);
  ASSERT_TRUE(Lists({"busy", "idle"}));
  const TimePoint start = std::chrono::steady_clock::now();
  for (int i = 0; i < 10'000; ++i) Install("busy");
  Install("busy", kAttaches);
  ASSERT_TRUE(Lists({"busy+", "idle"}));
  const std::size_t seconds = (std::chrono::steady_clock::now() - start) / 1s;
  EXPECT_LE(Count("busy", "init"), 2 + seconds);
  EXPECT_EQ(Count("idle", "init"), 1U);
}

TEST_F(FlexProber, ConstantWritesDoNotPutOffInit) {
  Install("d");
  const TimePoint start = std::chrono::steady_clock::now();
  prober.emplace(options);
  EXPECT_TRUE(Eventually([&] {
    WriteText(HomeOf("d") / "log", "more");
    return Count("d", "init") >= 4;
  }));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 3 * options.init_interval);
}

TEST_F(FlexProber, ChangeAtAnyDepthCountsButDotFilesAndResyncsDoNot) {
  options.resync_period = 5ms;
  Install("deep");
  Install("dotted");
  MakeDirectory(HomeOf("deep") / "a/b");
  MakeDirectory(HomeOf("dotted") / "a");
  prober.emplace(options);
  ASSERT_TRUE(Lists({"deep", "dotted"}));
  for (const char* name : {".new", "a/.new", ".git/HEAD"}) WriteText(HomeOf("dotted") / name, "");
  WriteText(flex_dir / ".test~hidden/hidden", "");
  WriteText(HomeOf("deep") / "a/b/config", "");
  EXPECT_TRUE(Eventually([&] { return Count("deep", "init") >= 2; }));
  LetMarksDrain();
  EXPECT_EQ(Count("dotted", "init"), 1U);
  EXPECT_THAT(Listed(), SizeIs(3));
}

TEST_F(FlexProber, ResyncFindsAChangeThatCausesNoEvent) {
  options.resync_period = 5ms;
  Install("d");
  Must(SystemDisk().Rename(HomeOf("d") / "d", box / "elsewhere"));
  Must(SystemDisk().MakeLink(HomeOf("d") / "d", (box / "elsewhere").str()));
  prober.emplace(options);
  ASSERT_TRUE(Lists({"d"}));
  WriteText(box / "elsewhere", ScriptOf("d", kAttaches));
  EXPECT_TRUE(Lists({"d+"}));
}

TEST_F(FlexProber, RemovalUnloadsAndARenameMovesTheName) {
  for (const char* name : {"a", "b", "c"}) Install(name);
  prober.emplace(options);
  ASSERT_TRUE(Lists({"a", "b", "c"}));
  Must(SystemDisk().Unlink(HomeOf("a") / "a"));
  std::filesystem::remove_all(HomeOf("b").str());
  ASSERT_TRUE(Lists({"c"}));
  EXPECT_THAT(prober->Find("test/a", {}, {}), FailsWith(ErrorCode::kRetry, "no FlexVolume driver"));

  Must(SystemDisk().Rename(HomeOf("c"), flex_dir / "acme~c"));
  EXPECT_TRUE(Eventually([&] {
    const auto entries = Must(prober->List({}));
    return entries.size() == 1 && entries[0].installation.Name() == "acme/c" && entries[0].loaded;
  }));
}

TEST_F(FlexProber, WatchesADirectoryThatAppearsLateOrIsMadeAgain) {
  prober.emplace(options);
  EXPECT_THAT(prober->Find("test/a", {}, {}), Not(Succeeds()));
  EXPECT_FALSE(Exists(flex_dir));
  Install("a");
  ASSERT_TRUE(Lists({"a"}));
  std::filesystem::remove_all(flex_dir.str());
  ASSERT_TRUE(Lists({}));
  EXPECT_FALSE(Exists(flex_dir));
  Install("b");
  ASSERT_TRUE(Lists({"b"}));
  Must(SystemDisk().Rename(flex_dir, box / "away"));
  EXPECT_TRUE(Lists({}));
}

TEST_F(FlexProber, RetriesAFailedInitWithNoFurtherChange) {
  Install("d", R"(init) [ -e "$BOX/mended" ] || exit 1 ;;)");
  prober.emplace(options);
  ASSERT_TRUE(Eventually([&] { return Count("d", "init") >= 2; }));
  EXPECT_THAT(Listed(), ElementsAre("d!"));
  WriteText(box / "mended", "");
  EXPECT_TRUE(Lists({"d"}));
}

TEST_F(FlexProber, HungInitDelaysNeitherOthersNorItsReplacementNorTheEnd) {
  for (const char* name : {"hung", "stays"}) Install(name, "init) sleep 600 ;;");
  prober.emplace(options);
  ASSERT_TRUE(Eventually([&] { return Count("hung", "init") + Count("stays", "init") == 2; }));
  Install("quick");
  ASSERT_TRUE(Lists({"hung!", "quick", "stays!"}));
  EXPECT_THAT(prober->Find("test/quick", {}, {}), Succeeds());
  Install("hung");
  EXPECT_TRUE(Lists({"hung", "quick", "stays!"}));
  prober.reset();
}

TEST_F(FlexProber, DriverThatOthersCanWriteIsNotRunEvenIfItWasLoaded) {
  Install("d");
  prober.emplace(options);
  ASSERT_TRUE(Lists({"d"}));
  const auto loaded = Must(prober->Find("test/d", {}, {}));
  ASSERT_EQ(chmod(HomeOf("d").c_str(), 0777), 0);
  EXPECT_THAT(loaded->Run({"unmount", target.str()}, {}),
              FailsWith(ErrorCode::kRefused, "writable"));
  EXPECT_TRUE(Lists({"d!"}));
  ASSERT_EQ(chmod(HomeOf("d").c_str(), 0755), 0);
  EXPECT_TRUE(Lists({"d"}));
}

}  // namespace
}  // namespace csi_shim::test
