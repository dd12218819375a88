#include "discovery/registration_scan.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "discovery/fake_registrar.h"
#include "discovery/socket_tree.h"
#include "os/system_disk.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

Words SocketsIn(const AbsolutePath& directory) {
  Words paths;
  for (const FoundSocket& socket : Must(FindSockets(directory))) {
    paths.emplace_back(socket.path.RelativeTo(directory));
  }
  return paths;
}

TEST(RegistrationScan, ListsLiveDriversNewestFirstAndTellsThemNothing) {
  const Sandbox box;
  const FakeRegistrar old(box / "a.sock", CsiPlugin("disk.example", "unix:///old.sock"));
  const FakeRegistrar young(box / "deep/b.sock", CsiPlugin("disk.example", ""));
  const FakeRegistrar gpu(box / "gpu.sock", {"DevicePlugin", "gpu", "", {"1.0.0"}});
  BindSocket(box / "dead.sock");
  const UniqueFd hung = HungSocket(box / "hung.sock");
  const std::array<timespec, 2> long_ago = {};
  ASSERT_EQ(utimensat(AT_FDCWD, (box / "a.sock").c_str(), long_ago.data(), 0), 0);

  const std::vector<Registration> expected = {
      {"disk.example", box / "deep/b.sock", box / "deep/b.sock"},
      {"disk.example", AbsolutePath() / "old.sock", box / "a.sock"}};
  // A busy machine can make a healthy socket miss its second.
  EXPECT_TRUE(Eventually([&] { return ScanRegistrations(box.path(), {}) == expected; }));
  EXPECT_THAT(old.verdicts(), IsEmpty());
  EXPECT_THAT(gpu.verdicts(), IsEmpty());
}

TEST(RegistrationScan, MissingDirectoryIsEmptyAndStaysMissing) {
  const Sandbox box;
  EXPECT_THAT(ScanRegistrations(box / "missing", {}), IsEmpty());
  EXPECT_FALSE(Exists(box / "missing"));
}

TEST(SocketTree, PassesOverHiddenNamesFilesAndMounts) {
  const Sandbox box;
  MakeDirectory(box / ".hidden");
  MountTmpfs(box / "mounted");
  WriteText(box / "file.sock", "");
  for (const char* name : {"plain", ".dot", ".hidden/inside", "mounted/inside"}) {
    BindSocket(box / name);
  }
  EXPECT_THAT(SocketsIn(box.path()), ElementsAre("plain"));
}

TEST(SocketTree, FollowsLinksToSocketsButNotIntoOtherFilesystems) {
  const Sandbox box;
  MakeDirectory(box / "registry");
  MakeDirectory(box / "volume");
  MountTmpfs(box / "run");
  ASSERT_THAT(RunToEnd({"mount", "-t", "ramfs", "none", (box / "volume").str()}), Exits(0));
  for (const char* name : {"near", "run/s", "volume/s"}) BindSocket(box / name);
  const auto link = [&](const char* name, const std::string& content) {
    Must(SystemDisk().MakeLink(box / "registry" / name, content));
  };
  link("relative", "../near");
  link("chained", "./relative");
  link("absolute", (box / "run/s").str());
  link("volume", "../volume/s");
  link("directory", "../run");
  link("loop", "loop");
  link("dangling", "nowhere");
  EXPECT_THAT(SocketsIn(box / "registry"),
              testing::UnorderedElementsAre("relative", "chained", "absolute"));
}

TEST(PluginInfo, NeedsAVersionOneANameAndAnAbsoluteEndpoint) {
  const auto offering = [](Words versions) {
    return RegistrationOf({"CSIPlugin", "d", "", std::move(versions)}, {});
  };
  EXPECT_THAT(offering({"2.0.0", "junk", "v1.2-beta"}), Succeeds());
  for (const Words& bad : {Words{}, Words{"0.3.0"}, Words{"2.0.0"}, Words{"1"}, Words{"11.0"}}) {
    EXPECT_THAT(offering(bad), FailsWith(ErrorCode::kFailed, "none is CSI 1.x"));
  }
  for (const char* name : {"", "../up", "vendor/flex"}) {
    EXPECT_THAT(RegistrationOf(CsiPlugin(name), {}), Not(Succeeds())) << name;
  }
  EXPECT_THAT(RegistrationOf(CsiPlugin("d", "csi.sock"), {}), Not(Succeeds()));
}

}  // namespace
}  // namespace csi_shim::test
