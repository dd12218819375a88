// FlexVolume drivers under `serve`.
#include <csignal>
#include <nlohmann/json.hpp>

#include "flex/flex_host.h"
#include "os/system_disk.h"
#include "os/unix_socket.h"

namespace csi_shim::test {
namespace {

class FlexDaemon : public FlexHost {
 protected:
  void Serve() {
    daemon.emplace(ShimWith({"serve", "--verify-period", "50ms"}));
    ASSERT_TRUE(Eventually([&] { return AcceptsConnections(root / "csi-shim/api.sock"); }))
        << daemon->err();
  }

  ProgramResult Apply(const std::string& mounts, const Words& more = {}) const {
    WriteText(box / "mounts.yaml", fmt::format("mounts: [{}]", mounts));
    return Shim(Words{"apply", (box / "mounts.yaml").str()} + more);
  }

  std::string Wanted(const std::string& name) const {
    return fmt::format("{{driver: test/{}, volume: vol, target: '{}', context: {{base: '{}'}}}}",
                       name, target, box / "volumes");
  }

  // As the daemon reports it: the command is given no directory.
  nlohmann::json Reported(const std::string& name) const {
    const auto listing = JsonOf(RunToEnd(ShimWords(root, {"drivers", "--json"})));
    for (const auto& driver : listing.at("drivers")) {
      if (driver.at("name") == "test/" + name) return driver;
    }
    return nlohmann::json::object();
  }

  std::optional<Background> daemon;
};

TEST_F(FlexDaemon, MountsOnceTheDriverIsInstalledAndKeepsTheMountWhenItGoes) {
  Serve();
  ASSERT_THAT(Apply(Wanted("dir")), Exits(0));
  EXPECT_TRUE(Eventually([&] {
    return Shim({"list", "--json"}).out.find("no FlexVolume driver") != std::string::npos;
  }));
  EXPECT_FALSE(Exists(flex_dir));

  Install("dir", "", Otherwise::kExampleDriver);
  ASSERT_THAT(Apply(Wanted("dir"), {"--wait"}), Exits(0));
  EXPECT_EQ(Reported("dir").value("kind", ""), "flex");
  EXPECT_THAT(InUse(), ElementsAre("test/dir/vol"));
  EXPECT_EQ(Count("dir", "init"), 1U);

  Must(SystemDisk().Unlink(HomeOf("dir") / "dir"));
  ASSERT_TRUE(Eventually([&] { return Reported("dir").empty(); }));
  EXPECT_EQ(LayersAt(target), 1U);

  Install("dir", "", Otherwise::kExampleDriver);
  ASSERT_THAT(Apply("", {"--prune", "--wait"}), Exits(0));
  ExpectNothingLeft();
}

TEST_F(FlexDaemon, ShowsWhyADriverIsNotReadyAndStopsWhileOneHangs) {
  Install("chats", "init) echo hello there ;;");
  Install("hangs", "init) sleep 600 ;;");
  Install("dir", "", Otherwise::kExampleDriver);
  Serve();
  ASSERT_THAT(Apply(Wanted("dir"), {"--wait"}), Exits(0));
  EXPECT_TRUE(Eventually([&] {
    return Reported("chats").dump().find("hello there") != std::string::npos &&
           Reported("hangs").contains("ready");
  }));
  EXPECT_EQ(Reported("chats").at("ready"), false);
  EXPECT_EQ(Reported("hangs").at("ready"), false);
  EXPECT_THAT(daemon->Stop(SIGTERM), Exits(0));
  EXPECT_EQ(LayersAt(target), 1U);
}

TEST_F(FlexDaemon, AttachesAgainWhatIsattachedDeniesAndSurvivesARestart) {
  SKIP_WITHOUT_ROOT();
  MakeImage("vol", "ext4");
  Install("disk", R"(isattached) [ ! -e "$BOX/silent" ] || exit 1
                                 [ ! -e "$BOX/denied" ] || ok '"attached": false' ;;
                     attach) rm -f "$BOX/denied" ;;)",
          Otherwise::kDiskDriver);
  WriteText(box / "silent", "");
  Serve();
  ASSERT_THAT(Apply(Wanted("disk"), {"--wait"}), Exits(0));
  ASSERT_TRUE(Eventually([&] { return Count("disk", "isattached") >= 3; }));
  EXPECT_EQ(Count("disk", "attach"), 1U);

  WriteText(box / "denied", "");
  Must(SystemDisk().Unlink(box / "silent"));
  ASSERT_TRUE(Eventually([&] { return Count("disk", "attach") >= 2; }));
  EXPECT_EQ(Count("disk", "detach"), 0U);

  daemon->Stop(SIGKILL);
  Serve();
  ASSERT_THAT(Apply("", {"--prune", "--wait"}), Exits(0));
  ExpectNothingLeft();
}

}  // namespace
}  // namespace csi_shim::test
