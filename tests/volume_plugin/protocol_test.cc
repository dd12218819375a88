// The requests that engines are known to send, in the orders that they send them.
#include <sys/stat.h>

#include <csignal>

#include "support/container.h"
#include "volume_plugin/plugin_test.h"

namespace csi_shim::test {
namespace {

using Json = nlohmann::json;

// curl exits with 22 unless the status is 200.
auto IsRefused(const std::string& text) { return ExitsSaying(22, text); }

class VolumePlugin : public PluginTest {
 protected:
  void SetUp() override {
    driver();
    StartPlugin();
  }

  Words Posting(const std::string& call, const std::string& body) {
    return {"curl",
            "--silent",
            "--fail-with-body",
            "--unix-socket",
            PluginSocket().str(),
            "--header",
            "Host;",
            "--data-binary",
            body,
            "http://localhost/VolumeDriver." + call};
  }
  ProgramResult Send(const std::string& call, const std::string& name, const std::string& id = "") {
    return RunToEnd(Posting(call, Json{{"Name", name}, {"ID", id}}.dump()));
  }
  // With the scripted driver.
  ProgramResult Create(const std::string& name, StringMap options = {}) {
    options.insert({{"driver", driver().name()}, {"endpoint", driver().endpoint()}});
    return RunToEnd(Posting("Create", Json{{"Name", name}, {"Opts", options}}.dump()));
  }
  AbsolutePath Mount(const std::string& name, const std::string& id) {
    return Must(
        AbsolutePath::Parse(JsonOf(Send("Mount", name, id)).at("Mountpoint").get<std::string>()));
  }
  int Users(const std::string& name) {
    return JsonOf(Send("Get", name))["Volume"]["Status"]["users"];
  }

  // Releases are decided one at a time and in order, so this one's shows that all before it were.
  void AwaitEarlierReleases() {
    ASSERT_THAT(Create("witness", {{"volume", "witness"}}), Exits(0));
    Mount("witness", "1");
    ASSERT_THAT(Send("Unmount", "witness", "1"), Exits(0));
    ASSERT_TRUE(Eventually([&] { return !Find("witness"); }));
  }

  // It binds the volume, as a runtime does.
  Container ContainerOn(const AbsolutePath& mountpoint) {
    MakeDirectory(sandbox() / "in-container");
    return Container(R"(mount --bind "$1" "$2")",
                     {mountpoint.str(), (sandbox() / "in-container").str()}, "slave");
  }
};

TEST_F(VolumePlugin, ANewVolumeIsEmptyAndAnAdoptedOneIsAsItIsAndOutlivesItsName) {
  ASSERT_THAT(Create("new", {{"size", "1Gi"},
                             {"parameter.tier", "gold"},
                             {"context.a.b", "c"},
                             {"mountFlags", "noatime,sync"}}),
              Exits(0));
  ASSERT_THAT(Create("old", {{"volume", "vol-7"}}), Exits(0));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kCreate));
  EXPECT_EQ(driver().Calls(Rpc::kCreate)[0].parameters, (StringMap{{"tier", "gold"}}));
  EXPECT_THAT(FilesUnder(Mount("new", "1")), IsEmpty());
  EXPECT_EQ(driver().Calls(Rpc::kStage).at(0).context, (StringMap{{"a.b", "c"}}));
  EXPECT_THAT(driver().Calls(Rpc::kStage).at(0).mount_flags, ElementsAre("noatime", "sync"));
  EXPECT_THAT(FilesUnder(Mount("old", "1")), ElementsAre(kCanary));

  for (const std::string name : {"new", "old"}) {
    EXPECT_THAT(Shim({"list"}).out, testing::ContainsRegex(" " + name + " +staged"));
    EXPECT_THAT(Shim({"stats", name}), Exits(0));
    EXPECT_THAT(Shim({"expand", name, "--size", "2Gi"}), Exits(0));
    EXPECT_THAT(Send("Remove", name), Exits(0));
    EXPECT_THAT(Send("Get", name), IsRefused("no such volume"));
  }
  EXPECT_EQ(driver().Calls(Rpc::kDelete).at(0).volume, driver().Calls(Rpc::kCreate)[0].volume);
  EXPECT_EQ(driver().Count(Rpc::kDelete), 1);
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(VolumePlugin, RemoveDeletesNothingThatAnotherHasAClaimTo) {
  ASSERT_THAT(ShimOnDriver({"create", "orders"}), Exits(0));
  ASSERT_THAT(Create("orders"), Exits(0));
  const std::string handle = driver().Calls(Rpc::kCreate).back().volume;
  ASSERT_THAT(Create("alias", {{"volume", handle}}), Exits(0));
  EXPECT_THAT(Send("Remove", "orders"), IsRefused("alias has adopted"));
  ASSERT_THAT(Send("Remove", "alias"), Exits(0));
  ASSERT_THAT(Shim({"mount", handle, Target("by-hand").str()}), Exits(0));
  EXPECT_THAT(Send("Remove", "orders"), IsRefused("in use"));
  ASSERT_THAT(Shim({"umount", Target("by-hand").str()}), Exits(0));
  EXPECT_THAT(Send("Remove", "orders"), Exits(0));
  EXPECT_TRUE(driver().Attachments().contains("orders"));
  EXPECT_FALSE(driver().Attachments().contains(handle));
}

TEST_F(VolumePlugin, AnIdIsCountedAsOftenAsItComesAndAcrossAKill) {
  ASSERT_THAT(Create("v"), Exits(0));
  Mount("v", "a");
  Mount("v", "a");
  ASSERT_THAT(Send("Unmount", "v", "a"), Exits(0));
  ASSERT_THAT(Send("Unmount", "v", "stray"), Exits(0));
  StopDaemon(SIGKILL);
  StartPlugin();
  AwaitEarlierReleases();
  EXPECT_EQ(Users("v"), 1);
  EXPECT_EQ(LayersAt(TargetOf("v")), 1);
  EXPECT_THAT(Shim({"withdraw", "--all"}), ExitsSaying(3, "stop their containers"));
  ASSERT_THAT(Send("Unmount", "v", "a"), Exits(0));
  EXPECT_TRUE(IsEventuallyReleased());
}

TEST_F(VolumePlugin, AContainerThatTheCountHasLostKeepsTheVolume) {
  ASSERT_THAT(Create("v"), Exits(0));
  {
    const Container container = ContainerOn(Mount("v", "a"));
    ASSERT_THAT(Send("Unmount", "v", "a"), Exits(0));
    StopDaemon(SIGKILL);
    StartPlugin();
    AwaitEarlierReleases();
    EXPECT_EQ(LayersAt(TargetOf("v")), 1);
    EXPECT_THAT(Send("Remove", "v"), IsRefused(container.Name()));
  }
  EXPECT_TRUE(IsEventuallyReleased());
}

TEST_F(VolumePlugin, ARebootClearsALeakedCount) {
  ASSERT_THAT(Create("v"), Exits(0));
  Mount("v", "a");
  StopDaemon(SIGKILL);
  sandbox().Reboot();
  StartPlugin();
  EXPECT_EQ(Users("v"), 0);
  EXPECT_TRUE(IsEventuallyReleased());
  EXPECT_THAT(FilesUnder(layout().PluginUsers()), IsEmpty());
}

TEST_F(VolumePlugin, AMountThatFailsOrWhoseCallerLeavesLeavesNoUser) {
  ASSERT_THAT(Create("v"), Exits(0));
  for (const Code code : {Code::kNotFound, Code::kInternal}) {
    driver().Always(Rpc::kStage, Fail(code, "no disk"));
    EXPECT_THAT(Send("Mount", "v", "a"), IsRefused("no disk"));
    EXPECT_TRUE(IsEventuallyReleased());
  }
  for (const bool daemon_dies : {false, true}) {
    const Barrier barrier;
    driver().Always(Rpc::kStage, WaitAt(barrier));
    Background caller(Posting("Mount", R"({"Name": "v", "ID": "a"})"));
    barrier.AwaitArrivals();
    EXPECT_THAT(Send("Get", "v"), Exits(0));
    EXPECT_THAT(Send("Remove", "v"), IsRefused("being mounted"));
    if (daemon_dies) StopDaemon(SIGKILL);
    caller.Stop(SIGKILL);
    barrier.Open();
    driver().AwaitIdle();
    if (daemon_dies) StartPlugin();
    EXPECT_TRUE(IsEventuallyReleased());
    EXPECT_EQ(Users("v"), 0);
  }
}

TEST_F(VolumePlugin, GetListAndUnmountAnswerWhileTheDriverIsDownOrARecordDamaged) {
  ASSERT_THAT(Create("v"), Exits(0));
  ASSERT_THAT(Create("damaged"), Exits(0));
  Mount("v", "a");
  driver().Stop();
  WriteText(layout().PluginVolumes() / "damaged", "{");
  EXPECT_THAT(Send("Get", "damaged"), ExitsSaying(0, "problem"));
  EXPECT_THAT(Send("Mount", "damaged", "a"), IsRefused("unreadable"));
  EXPECT_THAT(Send("Remove", "damaged"), IsRefused("unreadable"));
  EXPECT_THAT(JsonOf(RunToEnd(Posting("List", "")))["Volumes"], SizeIs(2));
  EXPECT_THAT(Shim({"doctor"}), ExitsSaying(1, "driver-unreachable"));
  EXPECT_THAT(Send("Unmount", "v", "a"), Exits(0));
  driver().Start();
  EXPECT_TRUE(IsEventuallyReleased());
}

TEST_F(VolumePlugin, DoctorCallsAVolumeByItsName) {
  ASSERT_THAT(Create("orders", {{"volume", "vol-7"}}), Exits(0));
  Mount("orders", "a");
  MountTmpfs(TargetOf("orders"));
  EXPECT_THAT(Shim({"doctor"}), ExitsSaying(1, "volume orders: "));
}

TEST_F(VolumePlugin, ACreateThatIsRepeatedAfterADoubtMakesOneVolume) {
  driver().Next(Rpc::kCreate, ActThenFail(Code::kUnavailable));
  EXPECT_THAT(Create("v"), IsRefused("UNAVAILABLE"));
  EXPECT_THAT(Send("Get", "v"), IsRefused("no such volume"));
  EXPECT_THAT(Create("v"), Exits(0));
  EXPECT_THAT(Create("v"), Exits(0));
  EXPECT_THAT(Create("v", {{"size", "1Gi"}}), IsRefused("other options"));
  EXPECT_THAT(driver().Attachments(), SizeIs(1));
}

TEST_F(VolumePlugin, BadInputGetsAnErrorStatusAndChangesNothing) {
  struct stat status = {};
  ASSERT_EQ(stat(PluginSocket().c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & ALLPERMS, 0600);
  for (const std::string& name : Words{"../odd", "", ".", "a/b", "a\nb", std::string(300, 'n')}) {
    for (const char* call : {"Get", "Mount", "Unmount", "Remove"})
      EXPECT_THAT(Send(call, name), IsRefused(R"({"Err":)")) << call << name;
    EXPECT_THAT(Create(name), IsRefused("no volume's name"));
  }
  EXPECT_THAT(Create("v", {{"sise", "1Gi"}}),
              AllOf(IsRefused("unknown option"), IsRefused("size, parameter.KEY")));
  EXPECT_THAT(Create("v", {{"target", "/etc"}}), IsRefused("unknown option"));
  EXPECT_THAT(Create("v", {{"secrets", "key=hunter2"}}),
              AllOf(IsRefused("absolute path"), Not(IsRefused("hunter2"))));
  EXPECT_THAT(Create("v", {{"secrets", (sandbox() / "missing").str()}}), IsRefused("missing"));
  EXPECT_THAT(Create("v", {{"volume", "a"}, {"size", "1Gi"}}), IsRefused("adopts"));
  for (const char* body : {"", "{", "[]", R"({"Name": {}})", R"({"Name": "v", "Opts": 7})"}) {
    EXPECT_THAT(RunToEnd(Posting("Create", body)), IsRefused(R"({"Err":)")) << body;
  }
  WriteText(sandbox() / "huge", std::string(2 << 20, ' '));
  EXPECT_THAT(RunToEnd(Posting("Create", "@" + (sandbox() / "huge").str())), Not(Exits(0)));
  EXPECT_THAT(Send("Unheard", "v"), IsRefused("no call"));
  EXPECT_THAT(FilesUnder(layout().PluginVolumes()), IsEmpty());
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(VolumePlugin, AVolumeOfAnEngineIsDeletedOnlyByTheEngine) {
  ASSERT_THAT(Create("made"), Exits(0));
  ASSERT_THAT(Create("adopted", {{"volume", "old"}}), Exits(0));
  const std::string handle = driver().Calls(Rpc::kCreate).at(0).volume;
  for (const std::string& name : Words{"made", handle, "adopted", "old"}) {
    EXPECT_THAT(ShimOnDriver({"delete", name, "--force"}),
                ExitsSaying(3, "Docker or Podman has it"))
        << name;
  }
  EXPECT_EQ(driver().Count(Rpc::kDelete), 0);
  EXPECT_THAT(Send("Remove", "made"), Exits(0));
  EXPECT_EQ(driver().Count(Rpc::kDelete), 1);
}

TEST_F(VolumePlugin, AnAdoptedVolumeShowsWhatItShowedWhereItWasCreated) {
  ASSERT_THAT(Create("first"), Exits(0));
  WriteText(Mount("first", "1") / "table", "rows");
  EXPECT_EQ(std::filesystem::status(layout().PluginTargets().str()).permissions(),
            std::filesystem::perms::owner_all);
  // To another host it is a handle like any other.
  const AbsolutePath made = driver().DirectoryOf(driver().Calls(Rpc::kCreate).at(0).volume);
  MustRun({"cp", "-aT", made.str(), driver().DirectoryOf("moved").str()});
  // These two are from before there were markers.
  for (const char* handle : {"db-3fa1b2c4", "opaque"}) {
    WriteText(driver().DirectoryOf(handle) / "data/table", "rows");
    std::filesystem::remove((driver().DirectoryOf(handle) / kCanary).str());
  }
  for (const char* handle : {"moved", "db-3fa1b2c4", "opaque"})
    ASSERT_THAT(Create(handle, {{"volume", handle}}), Exits(0));
  for (const char* name : {"moved", "db-3fa1b2c4"})
    EXPECT_EQ(ReadText(Mount(name, "1") / "table"), "rows");
  EXPECT_THAT(Send("Mount", "opaque", "1"), IsRefused("whole=false"));
  ASSERT_THAT(Send("Remove", "opaque"), Exits(0));
  ASSERT_THAT(Create("opaque", {{"volume", "opaque"}, {"whole", "false"}}), Exits(0));
  EXPECT_EQ(ReadText(Mount("opaque", "1") / "table"), "rows");
}

TEST_F(VolumePlugin, ItFindsTheDriverByItsSocketAndTheVolumeByItsName) {
  StartDriver({.handle_prefix = "id-"});
  ASSERT_THAT(ShimOnDriver({"create", "orders"}), Exits(0));
  const Json options = {{"endpoint", driver().endpoint()}, {"volume", "orders"}};
  ASSERT_THAT(RunToEnd(Posting("Create", Json{{"Name", "old"}, {"Opts", options}}.dump())),
              Exits(0));
  EXPECT_EQ(ReadText(Mount("old", "1") / kCanary), "id-orders");
}

TEST_F(VolumePlugin, AProtectedVolumeStaysUntilTheHintIsFollowed) {
  ASSERT_THAT(Create("new", {{"protect", "true"}, {"size", "500m"}}), Exits(0));
  EXPECT_EQ(driver().Calls(Rpc::kCreate).at(0).bytes, 500'000'000);
  EXPECT_THAT(Send("Remove", "new"), IsRefused("csi-shim protect --off new"));
  ASSERT_THAT(Shim({"protect", "--off", "new"}), Exits(0));
  EXPECT_THAT(Send("Remove", "new"), Exits(0));
  EXPECT_EQ(driver().Count(Rpc::kDelete), 1);
}

}  // namespace
}  // namespace csi_shim::test
