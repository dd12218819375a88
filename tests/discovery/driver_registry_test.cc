#include "discovery/driver_registry.h"

#include <sys/socket.h>

#include <filesystem>
#include <latch>

#include "discovery/fake_registrar.h"
#include "os/child.h"
#include "os/system_disk.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

using namespace std::chrono_literals;

// Unless a test says otherwise, neither a resync nor a retry can come to the rescue.
class DriverRegistryTest : public testing::Test {
 protected:
  void Start() {
    registry.emplace(options);
    ASSERT_TRUE(registry->AwaitFirstScan({}));
  }

  // A registrar of "disk", whose driver's socket is called `instance`.
  std::unique_ptr<FakeRegistrar> Announce(const std::string& socket, const std::string& instance) {
    if (!drivers.contains(instance)) drivers[instance] = HungSocket(box / instance);
    return std::make_unique<FakeRegistrar>(directory / socket,
                                           CsiPlugin("disk", (box / instance).str()));
  }

  Words Instances() {
    Words names;
    for (const auto& found : registry->Find("disk")) names.emplace_back(found.endpoint.Name());
    return names;
  }

  bool Serves(const Words& instances) {
    return Eventually([&] { return Instances() == instances; });
  }

  static bool IsTold(const FakeRegistrar& registrar, const std::string& verdict) {
    return Eventually(
        [&] { return testing::Matches(Contains(HasSubstr(verdict)))(registrar.verdicts()); });
  }

  static void Remove(const AbsolutePath& path) { Must(SystemDisk().Unlink(path)); }

  Sandbox box;
  AbsolutePath directory = box / "plugins_registry";
  std::map<std::string, UniqueFd> drivers;
  std::atomic<int> validations = 0;
  std::atomic<int> changes = 0;
  std::latch held{1};
  DriverRegistryOptions options = {.directory = directory,
                                   .resync_period = Duration::max(),
                                   .validate =
                                       [this](const Registration&, const Call&) {
                                         ++validations;
                                         return Result<void>();
                                       },
                                   .on_change = [this](const std::string&) { ++changes; },
                                   .backoff = {.first = 10h, .longest = 10h}};
  std::optional<DriverRegistry> registry;
};

TEST_F(DriverRegistryTest, RegistersWhatIsThereAndWhatComesAndDropsWhatGoes) {
  auto first = Announce("first.sock", "first");
  Start();
  EXPECT_THAT(Instances(), ElementsAre("first"));
  EXPECT_THAT(first->verdicts(), ElementsAre("registered"));

  const AbsolutePath deep = directory / std::string(200, 'd') / "another.sock";
  const FakeRegistrar another(deep, CsiPlugin("another"));
  ASSERT_TRUE(IsTold(another, "registered"));
  EXPECT_THAT(registry->List(), ElementsAre(Registration{"another", deep, deep}, testing::_));

  first.reset();
  EXPECT_TRUE(Eventually([&] { return changes == 3; }));
  EXPECT_THAT(Instances(), IsEmpty());
}

TEST_F(DriverRegistryTest, ResyncRepeatsNoHandshakeAndMakesTheDirectoryAgain) {
  options.resync_period = 1ms;
  Start();
  for (int round = 1; round <= 3; ++round) {
    ASSERT_TRUE(Eventually([&] { return Exists(directory); }));
    auto registrar = Announce("disk.sock", "driver");
    ASSERT_TRUE(IsTold(*registrar, "registered"));
    EXPECT_EQ(registrar->questions(), 1);
    registrar.reset();
    std::filesystem::remove(directory.str());
  }
  EXPECT_EQ(validations, 3);
}

// The end of the old socket is still being handled when the new one is already there.
TEST_F(DriverRegistryTest, LateRemovalCannotUndoTheNextRegistration) {
  options.on_change = [this](const std::string&) {
    if (++changes == 2) held.wait();
  };
  auto old = Announce("disk.sock", "old");
  Start();
  old.reset();
  EXPECT_TRUE(Eventually([&] { return changes == 2; }));
  Announce("disk.sock", "brief");
  const auto young = Announce("disk.sock", "young");
  held.count_down();
  EXPECT_TRUE(IsTold(*young, "registered"));
  EXPECT_THAT(Instances(), ElementsAre("young"));
}

// The handshake that the first scan began ends only after its socket was removed or replaced.
class OvertakenHandshakeTest : public DriverRegistryTest, public testing::WithParamInterface<bool> {
 protected:
  void OvertakeOldSocket() {
    options.validate = [this](const Registration& registration, const Call& call) -> Result<void> {
      if (registration.endpoint.Name() != "old") return {};
      ++validations;
      WaitUntilReadable({}, TimePoint::max(), call.stop);
      ++validations;
      held.wait();
      return GetParam() ? Result<void>() : Failed("too late");
    };
    const auto old = Announce("disk.sock", "old");
    registry.emplace(options);
    EXPECT_TRUE(Eventually([&] { return validations == 1; }));
    Remove(directory / "disk.sock");
    EXPECT_TRUE(Eventually([&] { return validations == 2; }));
  }
};

TEST_P(OvertakenHandshakeTest, RegistersNothingOnceItsSocketIsGone) {
  OvertakeOldSocket();
  held.count_down();
  ASSERT_TRUE(registry->AwaitFirstScan({}));
  EXPECT_EQ(changes, 0);
}

TEST_P(OvertakenHandshakeTest, LeavesTheNextSocketAtItsPathRegistered) {
  OvertakeOldSocket();
  const auto young = Announce("disk.sock", "young");
  // The watcher has seen the young socket once it has seen a later one.
  const FakeRegistrar later(directory / "later.sock", CsiPlugin("later"));
  EXPECT_TRUE(IsTold(later, "registered"));
  EXPECT_EQ(young->questions(), 0);
  held.count_down();
  ASSERT_TRUE(IsTold(*young, "registered"));
  EXPECT_THAT(Instances(), ElementsAre("young"));
  EXPECT_THAT(young->verdicts(), ElementsAre("registered"));
}

INSTANTIATE_TEST_SUITE_P(WhetherItSucceeds, OvertakenHandshakeTest, testing::Bool());

TEST_F(DriverRegistryTest, LastOfTwoHundredQuickReplacementsIsRegistered) {
  Start();
  for (int i = 0; i < 200; ++i) {
    if (i % 10 == 0) {
      Announce("disk.sock", "passing");
    } else {
      HungSocket(directory / "disk.sock");
      Remove(directory / "disk.sock");
    }
  }
  const auto last = Announce("disk.sock", "last");
  ASSERT_TRUE(IsTold(*last, "registered"));
  EXPECT_THAT(Instances(), ElementsAre("last"));
}

TEST_F(DriverRegistryTest, RollingUpdateServesTheNewestAndLeavesNoGap) {
  Start();
  auto old = Announce("z.sock", "old");
  ASSERT_TRUE(Serves({"old"}));
  const auto young = Announce("a.sock", "young");
  ASSERT_TRUE(Serves({"young", "old"}));
  old.reset();
  EXPECT_TRUE(Eventually([&] {
    EXPECT_THAT(Instances(), ElementsAre("young"));
    return changes == 3;
  }));
  EXPECT_EQ(young->questions(), 1);
}

TEST_F(DriverRegistryTest, FallsBackWhenTheNewestDiesAndLeavesItsSocket) {
  Start();
  const auto old = Announce("old.sock", "old");
  ASSERT_TRUE(Serves({"old"}));
  auto young = Announce(".young.sock", "young");
  std::filesystem::create_hard_link((directory / ".young.sock").str(),
                                    (directory / "young.sock").str());
  ASSERT_TRUE(IsTold(*young, "registered"));
  young.reset();
  EXPECT_TRUE(Serves({"old"}));
  EXPECT_TRUE(Eventually([&] { return changes == 3; }));
  EXPECT_TRUE(Exists(directory / "young.sock"));
}

TEST_F(DriverRegistryTest, HungRegistrarsAndDriversDelayNeitherOthersNorTheEnd) {
  options.validate_timeout = Duration::max();
  options.validate = [this](const Registration& registration, const Call& call) {
    ++validations;
    if (registration.name == "hung") WaitUntilReadable({}, DeadlineOf(call), call.stop);
    return Result<void>();
  };
  const FakeRegistrar hung_driver(directory / "hung-driver.sock", CsiPlugin("hung"));
  std::vector<UniqueFd> hung(70);
  for (auto& socket : hung) socket = HungSocket(directory / std::to_string(&socket - hung.data()));
  registry.emplace(options);
  ASSERT_TRUE(Eventually([&] { return validations == 1; }));
  const auto healthy = Announce("healthy.sock", "healthy");
  EXPECT_TRUE(IsTold(*healthy, "registered"));
  EXPECT_FALSE(registry->AwaitFirstScan({.timeout = 1ms}));
  registry.reset();
}

TEST_F(DriverRegistryTest, RetriesAndTellsTheRegistrarOnlyOfDefiniteRefusals) {
  options.backoff = {.first = 1ms};
  options.validate = [this](const Registration&, const Call&) -> Result<void> {
    const int attempt = ++validations;
    if (attempt == 1) return Retry("not up yet");
    if (attempt == 2) return Failed("no node id");
    return {};
  };
  Start();
  const auto registrar = Announce("disk.sock", "driver");
  ASSERT_TRUE(IsTold(*registrar, "registered"));
  EXPECT_THAT(registrar->verdicts(), ElementsAre("no node id", "registered"));
}

TEST_F(DriverRegistryTest, NewSocketResetsTheBackoffOfARefusedOne) {
  Start();
  {
    const FakeRegistrar ancient(directory / "disk.sock", {"CSIPlugin", "disk", "", {"0.3.0"}});
    const FakeRegistrar gpu(directory / "gpu.sock", {"DevicePlugin", "gpu", "", {"1.0.0"}});
    EXPECT_TRUE(IsTold(ancient, "none is CSI 1.x"));
    EXPECT_TRUE(IsTold(gpu, "DevicePlugin"));
    EXPECT_THAT(registry->List(), IsEmpty());
  }
  const auto upgraded = Announce("disk.sock", "upgraded");
  EXPECT_TRUE(Serves({"upgraded"}));
}

TEST_F(DriverRegistryTest, WaitsForASocketThatIsBoundButNotYetListening) {
  options.backoff = {};  // For a machine so busy that the socket is old by the time it listens.
  Start();
  const UniqueFd driver = BindSocket(box / "driver");
  const FakeRegistrar registrar(directory / "disk.sock", CsiPlugin("disk", (box / "driver").str()));
  ASSERT_TRUE(Eventually([&] { return registrar.questions() > 0; }));
  EXPECT_EQ(validations, 0);
  ASSERT_EQ(listen(driver.get(), SOMAXCONN), 0);
  EXPECT_TRUE(Serves({"driver"}));
}

TEST_F(DriverRegistryTest, NoticesADriverThatStartsLateOrRestartsBehindItsRegistrar) {
  const AbsolutePath endpoint = box / "plugins/disk/csi.sock";
  const FakeRegistrar registrar(directory / "disk.sock", CsiPlugin("disk", endpoint.str()));
  Start();
  EXPECT_THAT(Instances(), IsEmpty());
  MakeDirectory(endpoint.Parent());
  for (int start = 1; start <= 3; ++start) {
    Remove(endpoint);
    drivers["disk"] = HungSocket(box / "starting");
    Must(SystemDisk().Rename(box / "starting", endpoint));
    ASSERT_TRUE(Eventually([&] { return changes == start; }));
    EXPECT_EQ(validations, start);
  }
  ASSERT_TRUE(IsTold(registrar, "registered"));
  EXPECT_THAT(registrar.verdicts(), SizeIs(1));
}

TEST_F(DriverRegistryTest, FollowsRenamesAndADirectoryThatIsMadeAgain) {
  const auto first = Announce("sub/disk.sock", "first");
  Start();
  Must(SystemDisk().Rename(directory / "sub", box / "away"));
  ASSERT_TRUE(Serves({}));
  Must(SystemDisk().Rename(box / "away", directory / "back"));
  ASSERT_TRUE(Serves({"first"}));
  std::filesystem::remove_all(directory.str());
  ASSERT_TRUE(Serves({}));
  const auto second = Announce("disk.sock", "second");
  EXPECT_TRUE(Serves({"second"}));
}

}  // namespace
}  // namespace csi_shim::test
