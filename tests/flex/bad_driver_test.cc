// Drivers that misbehave, and requests that FlexVolume cannot carry.
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "flex/flex_host.h"

namespace csi_shim::test {
namespace {

using FlexBadInput = FlexHost;

TEST_F(FlexBadInput, BrokenDriversAreNotReadyAndFailOnlyTheirOwnVolumes) {
  Install("good", "", Otherwise::kExampleDriver);
  Install("hangs", "init) echo thinking >&2; sleep 600 ;;");
  Install("crashes", "init) echo last words >&2; kill -KILL $$ ;;");
  Install("floods", "init) yes flood ;;");
  Install("chats", "init) echo hello there ;;");
  Install("refuses",
          R"(init) echo '{"status": "Failure", "message": "no kernel module"}'; exit ;;)");
  for (const char* name : {"plain", "open", "shared", "windows"}) Install(name);
  ASSERT_EQ(chmod((HomeOf("plain") / "plain").c_str(), 0644), 0);
  ASSERT_EQ(chmod((HomeOf("open") / "open").c_str(), 0757), 0);
  ASSERT_EQ(chmod(HomeOf("shared").c_str(), 0775), 0);
  WriteText(HomeOf("windows") / "windows", "#!/bin/sh\r\n");
  const std::map<std::string, std::pair<int, std::string>> expected = {
      {"crashes", {1, "last words"}}, {"floods", {1, "flood"}},
      {"chats", {1, "hello there"}},  {"refuses", {1, "no kernel module"}},
      {"plain", {1, "chmod +x"}},     {"open", {3, "writable by others"}},
      {"shared", {3, "chmod go-w"}},  {"windows", {1, "LF line ends"}},
      {"missing", {4, "--flex-dir"}}};
  for (const auto& [name, outcome] : expected) {
    EXPECT_THAT(Mount(name), ExitsSaying(outcome.first, outcome.second)) << name;
  }
  EXPECT_THAT(Mount("hangs", {"--timeout", "200ms"}), ExitsSaying(4, "did not end in 200ms"));
  EXPECT_THAT(Calls("open") + Calls("shared"), IsEmpty());
  ExpectNothingLeft();
  EXPECT_THAT(Mount("good", example_base), Exits(0));

  std::map<std::string, bool> ready;
  // A busy machine can make a healthy driver miss the survey's deadline.
  EXPECT_TRUE(Eventually([&] {
    const auto listing = JsonOf(Shim({"drivers", "--json"}));
    for (const auto& driver : listing.at("drivers")) {
      if (driver.at("kind") == "flex") ready[driver.at("name")] = driver.at("ready");
    }
    return ready["test/good"];
  }));
  EXPECT_THAT(ready, AllOf(SizeIs(10), Contains(testing::Pair(testing::_, true)).Times(1)));
}

TEST_F(FlexBadInput, CallWithoutAClearReplyIsUncertain) {
  for (const char* ending : {"kill -KILL $$", "yes", "echo done; exit", "exit",
                             R"(echo '{"status": "Success"}'; exit 2)"}) {
    Install("d", fmt::format("mount) echo got this far >&2; {} ;;", ending));
    EXPECT_THAT(Mount("d"), ExitsSaying(4, "got this far")) << ending;
    EXPECT_THAT(InUse(), ElementsAre("test/d/vol"));
    ASSERT_THAT(Umount(), Exits(0));
    ExpectNothingLeft();
  }
}

TEST_F(FlexBadInput, TimeoutIsUncertainAndUmountUndoesWhatTheDriverDid) {
  Install("d", R"(mount) mount -t tmpfs none "$2"; echo waiting for the server >&2; sleep 600 ;;)");
  // The limit also covers init, which a busy machine can make miss it.
  ProgramResult result;
  ASSERT_TRUE(Eventually([&] {
    result = Mount("d", {"--timeout", "1s"});
    if (result.err.find("waiting for the server") != std::string::npos) return true;
    EXPECT_THAT(Umount(), Exits(0));
    return false;
  }));
  EXPECT_THAT(result, ExitsSaying(4, "did not end in 1s"));
  EXPECT_THAT(InUse(), ElementsAre("test/d/vol"));
  ASSERT_THAT(Umount(), Exits(0));
  ExpectNothingLeft();
}

TEST_F(FlexBadInput, FailureLeavesNothingAndQuotesTheDriverButNoSecret) {
  Install("d", R"(mount) echo "options: $3 and hunter2" >&2
                   printf '{"status": "Failure", "message": "bad \\u001b[2J key hunter2"}'; exit ;;)");
  WriteText(box / "secrets", "key=hunter2\n");
  const ProgramResult result = Mount("d", {"-v", "--secrets", (box / "secrets").str()});
  EXPECT_THAT(result, AllOf(ExitsSaying(1, "key [redacted]"), ExitsSaying(1, "stderr: \"options")));
  for (const char* hidden : {"hunter2", "aHVudGVyMg", "\x1b"}) {
    EXPECT_THAT(result.out + result.err, Not(HasSubstr(hidden)));
  }
  ExpectNothingLeft();
}

TEST_F(FlexBadInput, NoiseOnStderrSpoilsNoReply) {
  Install("d", "*) echo warning >&2 ;;", Otherwise::kExampleDriver);
  EXPECT_THAT(Mount("d", example_base), Exits(0));
}

TEST_F(FlexBadInput, SuccessWithNothingMountedIsCaught) {
  Install("d", "mount) ok ;;");
  EXPECT_THAT(Mount("d"), ExitsSaying(1, "nothing is mounted"));
  ExpectNothingLeft();
}

TEST_F(FlexBadInput, AReplyOnStderrCountsAsKubeletCountsIt) {
  Install("d", R"(mount) echo '{"status": "Failure", "message": "no share"}' >&2; exit 1 ;;
                  unmount) echo '{"status": "Not supported"}' >&2; exit 1 ;;)");
  EXPECT_THAT(Mount("d"), ExitsSaying(1, "no share"));
  ExpectNothingLeft();
}

TEST_F(FlexBadInput, APodsDetailsCanBeGiven) {
  Install("d", "", Otherwise::kExampleDriver);
  ASSERT_THAT(Mount("d", example_base + Words{"--context", "kubernetes.io/pod.namespace=shop",
                                              "--target-context", "kubernetes.io/pod.name=web"}),
              Exits(0));
  EXPECT_THAT(Calls("d").back(),
              HasSubstr(R"("kubernetes.io/pod.name":"web","kubernetes.io/pod.namespace":"shop")"));
}

TEST_F(FlexBadInput, ADriverGetsNeitherOurRaisedLimitNorTheServiceManagersSocket) {
  Install(
      "d",
      R"(mount) echo "{\"status\": \"Failure\", \"message\": \"<$(ulimit -Sn)$NOTIFY_SOCKET$WATCHDOG_USEC>\"}"; exit 1 ;;)");
  EXPECT_THAT(RunToEnd(Words{"prlimit", "--nofile=321:"} + ShimWith(MountWords("d")),
                       {"NOTIFY_SOCKET=/nowhere", "WATCHDOG_USEC=5"}),
              ExitsSaying(1, "<321>"));
}

TEST_F(FlexBadInput, WhatTheProtocolCannotCarryIsRefusedBeforeAnyCall) {
  Install("d", "init) ok ;;");
  for (const char* forged : {"kubernetes.io/readwrite=rw", "Kubernetes.IO/secret/key=x", "k8s.io=x",
                             "csi.storage.k8s.io/pod.name=x"}) {
    EXPECT_THAT(Mount("d", {"--context", forged}), ExitsSaying(2, "reserved")) << forged;
  }
  EXPECT_THAT(Mount("d", {"--block"}), ExitsSaying(2, "no raw block"));
  EXPECT_THAT(Mount("d", {"--mount-flag", "noexec"}), ExitsSaying(2, "no mount flags"));
  EXPECT_THAT(Mount("d", {"--endpoint", (box / "csi.sock").str()}), ExitsSaying(3, "no socket"));
  EXPECT_THAT(Shim({"create", "vol", "--driver", "test/d"}), ExitsSaying(2, "do not create"));
  EXPECT_THAT(Commands("d"), IsEmpty());
  ExpectNothingLeft();
}

TEST_F(FlexBadInput, UsersTextReachesTheDriverAsText) {
  Install("d", "init) ok ;;");
  const std::string handle = R"(a "b" $(c) \ 卷)";
  const Words volume = {handle, "--driver", "test/d"};
  ASSERT_THAT(Shim(Words{"attach", "--context", "notkubernetes.io/x='"} + volume), Exits(0));
  const auto sent = nlohmann::json::parse(Calls("d").at(1).substr(sizeof "getvolumename"));
  EXPECT_EQ(sent.at("kubernetes.io/pvOrVolumeName"), handle);
  EXPECT_EQ(sent.at("notkubernetes.io/x"), "'");
  ASSERT_THAT(Shim(Words{"detach"} + volume), Exits(0));
  EXPECT_THAT(Calls("d").back(), testing::StartsWith("detach " + handle));
}

}  // namespace
}  // namespace csi_shim::test
