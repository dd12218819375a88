#include "library/mounts_file.h"

#include "base/text.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

constexpr std::string_view kOneMount =
    "mounts:\n  - driver: loop\n    volume: data\n    target: /srv/data\n";

Result<std::vector<DesiredMount>> ParseMounts(std::string_view text) {
  return ParseMountsFile(text, AbsolutePath() / "etc");
}

auto RejectedWith(const std::string& text) { return FailsWith(ErrorCode::kUsage, text); }

TEST(MountsFile, ReadsEveryKey) {
  const DesiredMount mount = Must(ParseMounts(std::string(kOneMount) + R"(    fsType: xfs
    mountFlags: [noatime, "a=b,c"]
    context: {server: nas, port: 0123}
    publishContext: {device: /dev/xvdf}
    accessMode: rwx
    block: false
    readOnly: yes
    fsGroup: 2000
    secrets: data.env
    controllerSecrets: /run/c.env
    endpoint: unix:/run/n.sock
    controllerEndpoint: c.sock
    attach: false
    verify: false
)"))
                                 .at(0);
  const VolumeOptions options = {false,
                                 "xfs",
                                 {{"noatime", "a=b,c"}},
                                 AccessMode::kMultiNodeMultiWriter,
                                 2000,
                                 StringMap{{"server", "nas"}, {"port", "0123"}},
                                 StringMap{{"device", "/dev/xvdf"}},
                                 false,
                                 "/etc/data.env",
                                 "/run/c.env"};
  EXPECT_EQ(mount.request,
            (MountRequest{
                {"loop.csi-shim", "data"}, AbsolutePath() / "srv/data", options, {true, false}}));
  EXPECT_EQ(mount.endpoints, (Endpoints{"unix:///run/n.sock", "unix:///etc/c.sock"}));
}

TEST(MountsFile, ReadsAFileHoweverItWasSaved) {
  const std::string clean(kOneMount);
  std::string utf16 = "\xFF\xFE";
  for (const char letter : clean) utf16 += {letter, '\0'};
  for (const std::string& saved :
       {"\xEF\xBB\xBF" + clean, ReplaceAll(clean, "\n", "\r\n"), utf16,
        "# note\n---\n" + clean + "---\n",
        std::string(
            R"({"mounts": [{"driver": "loop", "volume": "data", "target": "/srv//data/"}]})")}) {
    EXPECT_EQ(Must(ParseMounts(saved)), Must(ParseMounts(clean))) << Printable(saved);
  }
}

TEST(MountsFile, HandlesStayText) {
  for (const char* handle : {"0123", "1e3", "no", "0x1F", "1.10", "2001-12-14"}) {
    EXPECT_EQ(Must(ParseMounts(ReplaceAll(kOneMount, ": data", std::string(": ") + handle)))[0]
                  .request.volume.handle,
              handle);
  }
}

TEST(MountsFile, OnlyAnExplicitEmptyListMeansNone) {
  EXPECT_THAT(Must(ParseMounts("mounts: []")), IsEmpty());
  for (const char* text : {"", "# nothing\n", "---\n", "mounts:\n", "{}", "[]", "mounts: null"}) {
    EXPECT_THAT(ParseMounts(text), RejectedWith("line 1")) << text;
  }
}

TEST(MountsFile, GivesTheLineOfEachMistake) {
  const std::string one(kOneMount);
  EXPECT_THAT(ParseMounts(one + "    fstype: xfs\n"),
              RejectedWith("line 5: unknown key \"fstype\"; did you mean fsType?"));
  EXPECT_THAT(ParseMounts(one + "    volume: other\n"), RejectedWith("line 5: duplicate key"));
  EXPECT_THAT(ParseMounts(one + "  - {driver: loop, volume: b, target: /srv/data/}\n"),
              RejectedWith("line 5: duplicate target"));
  EXPECT_THAT(ParseMounts(one + "  - driver: loop\n"),
              RejectedWith("line 5: this mount has no volume"));
  EXPECT_THAT(ParseMounts(one + "    readOnly: maybe\n"), RejectedWith("line 5"));
  EXPECT_THAT(ParseMounts(one + "   fsType: [\n"), RejectedWith("line 5"));
  EXPECT_THAT(ParseMounts(one + "    fsType: \"xf"), RejectedWith("line 5"));
  EXPECT_THAT(ParseMounts(one + "---\nmounts: []\n"), RejectedWith("line 6"));
  EXPECT_THAT(ParseMounts(ReplaceAll(one, "/srv", "srv")), RejectedWith("line 4"));
  EXPECT_THAT(ParseMounts(ReplaceAll(one, "loop", "../x")), RejectedWith("line 2"));
}

TEST(MountsFile, MountsAtNoPathThatWasNotMeant) {
  for (const char* target :
       {">\n      /srv/data", "|\n      /srv/data", "/srv/data\n      readOnly", "/srv/data\u00a0",
        "\u201c/srv/data\u201d"}) {
    EXPECT_THAT(ParseMounts(ReplaceAll(kOneMount, "/srv/data", target)), RejectedWith("line 4"))
        << target;
  }
  for (const char* path : {"secrets: ~/db.env", "endpoint: $RUN/csi.sock"}) {
    EXPECT_THAT(ParseMounts(fmt::format("{}    {}\n", kOneMount, path)),
                RejectedWith("line 5: only a shell"));
  }
  for (const std::string& same : {ReplaceAll(kOneMount, "/srv/data", ">-\n      /srv/data"),
                                  std::string("x-defaults: &d {driver: loop}\nmounts: [{<<: *d, "
                                              "volume: data, target: /srv/data},]")}) {
    EXPECT_EQ(Must(ParseMounts(same)), Must(ParseMounts(kOneMount))) << same;
  }
}

TEST(MountsFile, RejectsBombs) {
  EXPECT_THAT(ParseMounts("mounts: " + std::string(100'000, '[')),
              RejectedWith("nested too deeply"));
  std::string aliases = "a0: &a0 [x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x]\n";
  for (int level = 1; level < 20; ++level) {
    aliases += fmt::format("a{0}: &a{0} [{1}]\n", level,
                           Join(Words(16, fmt::format("*a{}", level - 1)), ","));
  }
  EXPECT_THAT(ParseMounts(aliases), RejectedWith("aliases expand too far"));
  EXPECT_THAT(ParseMounts(R"({"mounts": [)" + Join(Words(100'001, "{}"), ",") + "]}"),
              RejectedWith("100,000"));
}

TEST(MountsFile, RejectsAHugeFileUnread) {
  const Sandbox sandbox;
  EXPECT_THAT(RunToEnd(ShimWords(sandbox.path(), {"apply", "/dev/zero"})),
              ExitsSaying(2, "16 MiB"));
}

}  // namespace
}  // namespace csi_shim::test
