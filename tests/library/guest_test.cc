// The process belongs to the program that embeds the library.
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "library/library_test.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

class Guest : public Library {
 protected:
  // A repeated mount probes, a group is walked, and a FlexVolume driver is a program: all fork.
  void DoAllThatForks() {
    const AbsolutePath flex = sandbox() / "exec/example~dir/dir";
    WriteText(flex, ReadText(InCheckout("docs/examples/flexvolume-dir")));
    chmod(flex.c_str(), 0700);
    const Node node = Open({.flex_directory = (sandbox() / "exec").str()});
    const VolumeOptions of_flex = {.context = StringMap{{"base", (sandbox() / "volumes").str()}}};
    for (int round = 0; round < 15; ++round) {
      for (int repeat = 0; repeat < 2; ++repeat) {
        ASSERT_THAT(node.Mount(Id("vol"), Target("a").str(), {.fs_group = getgid()}), Succeeds());
        ASSERT_THAT(node.Mount({"example/dir", "vol"}, Target("b").str(), of_flex), Succeeds());
      }
      ASSERT_THAT(node.Unmount(Target("a").str()), Succeeds());
      ASSERT_THAT(node.Unmount(Target("b").str()), Succeeds());
    }
  }
};

TEST_F(Guest, WorksBesideAReaperOfAllChildren) {
  int reaped = 0;
  {
    const std::jthread reaper([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        reaped += static_cast<int>(waitpid(-1, nullptr, WNOHANG) > 0);
        std::this_thread::yield();
      }
    });
    DoAllThatForks();
  }
  EXPECT_EQ(reaped, 0);
}

TEST_F(Guest, WorksWhileSigchldIsIgnored) {
  ASSERT_NE(std::signal(SIGCHLD, SIG_IGN), SIG_ERR);
  DoAllThatForks();
  EXPECT_EQ(std::signal(SIGCHLD, SIG_DFL), SIG_IGN);
}

TEST_F(Guest, LeavesSignalsAndStderrAlone) {
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int signal = 1; signal <= SIGSYS; ++signal) {
      struct sigaction action = {};
      sigaction(signal, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  driver();
  const auto before = handlers();
  testing::internal::CaptureStderr();
  DoAllThatForks();
  driver().Stop();
  EXPECT_FALSE(Open().Mount(Id("vol"), Target("a").str()));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(handlers(), before);
}

TEST_F(Guest, EachNodeLogsToItsOwnSink) {
  Words lines;
  const Node heard =
      Open({.log = [&](LogLevel, std::string_view line) { lines.emplace_back(line); }});
  ASSERT_THAT(Open().MountDevice(Id("quiet")), Succeeds());
  EXPECT_THAT(lines, IsEmpty());
  ASSERT_THAT(heard.MountDevice(Id("loud")), Succeeds());
  EXPECT_THAT(lines, Contains(HasSubstr("NodeStageVolume")));
}

}  // namespace
}  // namespace csi_shim::test
