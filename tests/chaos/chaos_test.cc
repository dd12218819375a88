// Real storage, a daemon, commands and containers, against an adversary and a lying driver. A seed
// fixes their choices, and not their timing.
#include <sys/mount.h>

#include <atomic>
#include <csignal>
#include <deque>
#include <iostream>

#include "base/text.h"
#include "chaos/oracle.h"
#include "daemon_rig/daemon_test.h"
#include "os/descriptor_io.h"
#include "simulated/dice.h"
#include "support/container.h"

namespace csi_shim::test {
namespace {

constexpr std::chrono::seconds kLife(20);
constexpr std::chrono::seconds kLongestRecovery(30);
constexpr Duration kPatience(100);
constexpr const char* kCover = "cover";

class Chaos : public DaemonTest, public testing::WithParamInterface<std::uint64_t> {
 protected:
  void SetUp() override;
  void TearDown() override;

  void TakeAnyTurn();
  void EndTheTrouble();
  void ExpectAllToMount();
  void ExpectAllToUnmount();
  void Audit();

  Oracle& oracle() { return oracle_; }
  std::size_t turns() const { return story_.size(); }

 private:
  struct Guest {
    const ChaosVolume* volume;
    std::unique_ptr<Container> container;
  };

  static AbsolutePath Declared(const ChaosVolume& volume) { return volume.directory / "declared"; }
  static AbsolutePath Manual(const ChaosVolume& volume) { return volume.directory / "manual"; }
  static AbsolutePath Stash(const ChaosVolume& volume) { return volume.directory / "stash"; }
  static AbsolutePath Box(const ChaosVolume& volume) { return volume.directory / "box"; }
  AbsolutePath Staging(const ChaosVolume& volume) const {
    return layout().StagingPath(
        Must(VolumeKey::Of({volume.driver->scripted().name(), volume.handle})));
  }

  void AddVolume(DiskDriver& driver, const std::string& place, const Storage& storage);
  Reply Answer(const ChaosVolume& volume, const Turn& turn);
  void Serve() { StartDaemon({"--resync-period", "500ms", "--verify-period", "500ms"}); }

  // What users do.
  Words MountWords(const ChaosVolume& volume) const;
  ProgramResult Command(const Words& words);
  bool MountByCommand(const ChaosVolume& volume);
  void MountAgainFromAfar(const ChaosVolume& volume);
  bool Declare(const ChaosVolume& volume, Duration wait);
  bool Withdraw(const ChaosVolume& volume, Duration wait);
  void StartGuest(const ChaosVolume& volume, const AbsolutePath& target);
  void StopGuests(const ChaosVolume& volume);

  // What the adversary does.
  void Cover(const ChaosVolume& volume, const AbsolutePath& path);
  void Uncover();
  void DetachByHand(const ChaosVolume& volume);
  void LetGo(const ChaosVolume& volume);

  Dice dice_{GetParam()};
  std::mutex drivers_mutex_;
  Dice drivers_dice_{~GetParam()};  // Guarded by that.
  std::atomic<bool> is_calm_ = false;
  Words story_;
  std::deque<ChaosVolume> volumes_;
  std::vector<Guest> guests_;
  Oracle oracle_;
  std::deque<DiskDriver> drivers_;
};

void Chaos::SetUp() {
  SKIP_WITHOUT_ROOT();
  ASSERT_EQ(mount(nullptr, sandbox().path().c_str(), nullptr, MS_SHARED, nullptr), 0);
  const std::vector<Storage> storages = Storages();
  for (const std::string name : {"staged", "unstaged"}) {
    DiskDriver& driver = drivers_.emplace_back(sandbox(), name + ".example", name == "staged");
    for (const char* place : {"-shared", "-private", "-more"}) {
      AddVolume(driver, name + place, dice_.Pick(storages));
    }
  }
  // It takes no writes, since nothing could keep them from a cover that did.
  MountTmpfs(sandbox() / kCover);
  WriteText(sandbox() / kCover / kCanary, kCover);
  ASSERT_EQ(mount(nullptr, (sandbox() / kCover).c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr),
            0);
  ASSERT_EQ(mount(nullptr, (sandbox() / kCover).c_str(), nullptr, MS_PRIVATE, nullptr), 0);
  Serve();
}

void Chaos::TearDown() {
  if (HasFailure()) std::cerr << Join(story_, "\n") << "\nCHAOS_SEED=" << GetParam() << "\n";
  DaemonTest::TearDown();
}

void Chaos::AddVolume(DiskDriver& driver, const std::string& place, const Storage& storage) {
  const std::string handle = storage.name + "-" + place;
  const ChaosVolume& volume = volumes_.emplace_back(handle, &driver, storage, Target(handle));
  driver.Create(handle, storage);
  MakeDirectory(volume.directory);
  // Mounts can be moved there, and a container's copies stay when ours go.
  if (handle.ends_with("private")) {
    BindMount(volume.directory, volume.directory);
    ASSERT_EQ(mount(nullptr, volume.directory.c_str(), nullptr, MS_PRIVATE, nullptr), 0);
  }
  for (const AbsolutePath& path : {Stash(volume), Box(volume)})
    storage.is_raw ? WriteText(path, "") : MakeDirectory(path);
  for (const Rpc rpc :
       {Rpc::kAttach, Rpc::kDetach, Rpc::kStage, Rpc::kUnstage, Rpc::kPublish, Rpc::kUnpublish}) {
    driver.scripted().Always(
        rpc, [this, &volume](const Turn& turn) { return Answer(volume, turn); }, handle);
  }
}

Reply Chaos::Answer(const ChaosVolume& volume, const Turn& turn) {
  const Rpc rpc = turn.call.rpc;
  std::unique_lock lock(drivers_mutex_);
  const std::size_t roll = is_calm_ ? SIZE_MAX : drivers_dice_.Below(24);
  lock.unlock();
  if (rpc == Rpc::kDetach) oracle_.JudgeDetach(volume);
  // Nobody could tell that a detach was a lie, and the device would stay for good.
  if (roll == 0 && rpc != Rpc::kDetach) return {};
  if (roll == 1) return {Code::kInternal, "it did nothing"};
  if (roll < 5 && rpc == Rpc::kPublish) umount2(turn.call.staging_path.c_str(), MNT_DETACH);
  Reply reply = volume.driver->Acting()(turn);
  if (roll < 5) std::this_thread::sleep_for(Duration(10));
  return roll == 5 ? Reply{Code::kUnavailable, "it acted"} : reply;
}

Words Chaos::MountWords(const ChaosVolume& volume) const {
  const Words words = {"mount", volume.handle, Manual(volume).str(), "--endpoint",
                       volume.driver->scripted().endpoint()};
  return OnRoot(volume.storage.is_raw ? words + Words{"--block"} : words);
}

ProgramResult Chaos::Command(const Words& words) {
  const bool is_elsewhere = !guests_.empty() && dice_.OneIn(6);
  Background command(is_elsewhere ? dice_.Pick(guests_).container->Entering(words) : words);
  if (!is_calm_ && dice_.OneIn(6)) {
    std::this_thread::sleep_for(Duration(dice_.Below(60)));
    command.Signal(SIGKILL);
  }
  ProgramResult result = command.Finish();
  story_.back() += fmt::format("{}: exit {} {}", is_elsewhere ? " in a container" : "",
                               result.exit_code, Trim(result.err));
  EXPECT_THAT(result.exit_code, testing::AnyOf(0, 1, 3, 4, 128 + SIGKILL));
  return result;
}

bool Chaos::MountByCommand(const ChaosVolume& volume) {
  story_.push_back("mount " + volume.handle);
  if (Command(MountWords(volume)).exit_code != 0) return false;
  // What a command confirms in a container is its word on that namespace alone.
  if (story_.back().find(" in a container:") == std::string::npos)
    oracle_.Admit(Manual(volume), volume);
  return true;
}

// From a namespace that no later mount reaches, a volume that works looks lost.
void Chaos::MountAgainFromAfar(const ChaosVolume& volume) {
  const Container afar;
  story_.push_back("mount, and again from a private namespace, " + volume.handle);
  if (RunToEnd(MountWords(volume)).exit_code != 0 || LabelAt(Manual(volume)) != volume.handle)
    return;
  oracle_.Admit(Manual(volume), volume);
  const ProgramResult again = RunToEnd(afar.Entering(MountWords(volume)));
  EXPECT_EQ(LabelAt(Manual(volume)), volume.handle) << "it took the mount away: " << again.err;
}

bool Chaos::Declare(const ChaosVolume& volume, Duration wait) {
  const ScriptedDriver& driver = volume.driver->scripted();
  DesiredMount wish = {
      {{driver.name(), volume.handle}, Declared(volume)}, {driver.endpoint()}, "default"};
  wish.request.options.block = volume.storage.is_raw;
  const auto pending = Must(Api().Mount(wish, wait, {}));
  story_.push_back(
      fmt::format("declare {}: {}", volume.handle, pending.empty() ? "done" : pending[0].reason));
  if (pending.empty()) oracle_.Admit(Declared(volume), volume);
  return pending.empty();
}

bool Chaos::Withdraw(const ChaosVolume& volume, Duration wait) {
  oracle_.Dismiss(Declared(volume));
  const auto pending = Must(Api().Unmount("default", Declared(volume), wait, {}));
  story_.push_back(
      fmt::format("withdraw {}: {}", volume.handle, pending.empty() ? "done" : pending[0].reason));
  return pending.empty();
}

void Chaos::StartGuest(const ChaosVolume& volume, const AbsolutePath& target) {
  if (!oracle_.IsAdmitted(target) || guests_.size() >= 3) return;
  story_.push_back(fmt::format("a container takes {}", target));
  auto container = std::make_unique<Container>(R"(mount --bind "$1" "$2")",
                                               Words{target.str(), Box(volume).str()}, "slave");
  // With a target that is lost just now, it fails to start.
  if (!container->IsRunning() || LabelAt(container->Inside(Box(volume))) != volume.handle) return;
  oracle_.Admit(container->Inside(Box(volume)), volume);
  guests_.push_back({&volume, std::move(container)});
}

void Chaos::StopGuests(const ChaosVolume& volume) {
  for (const Guest& guest : guests_) {
    if (guest.volume == &volume) oracle_.Dismiss(guest.container->Inside(Box(volume)));
  }
  std::erase_if(guests_, [&](const Guest& guest) { return guest.volume == &volume; });
}

void Chaos::Cover(const ChaosVolume& volume, const AbsolutePath& path) {
  // Until a call is confirmed, only the driver could tell its own mount from a stranger's.
  if (volume.storage.is_raw || !Declare(volume, kPatience) || LabelAt(path) != volume.handle)
    return;
  story_.push_back(fmt::format("someone covers {}", path));
  mount((sandbox() / kCover).c_str(), path.c_str(), nullptr, MS_BIND, nullptr);
}

void Chaos::Uncover() {
  story_.emplace_back("the covers go");
  for (const std::string& path : MountsUnder(sandbox().path())) {
    const auto canary = ReadFile(fmt::format("{}/{}", path, kCanary), DiskDriver::kLabelSize);
    if (path != (sandbox() / kCover).str() && canary && *canary == kCover) {
      umount2(path.c_str(), MNT_DETACH);
    }
  }
}

void Chaos::LetGo(const ChaosVolume& volume) {
  story_.push_back("others let go of " + volume.handle);
  StopGuests(volume);
  while (umount2(Stash(volume).c_str(), MNT_DETACH) == 0) {
  }
}

void Chaos::DetachByHand(const ChaosVolume& volume) {
  // The kernel lets a device file follow its number, so its users must ask for it again.
  if (volume.storage.is_raw) {
    LetGo(volume);
    for (const AbsolutePath& target : {Declared(volume), Manual(volume)}) oracle_.Dismiss(target);
  }
  story_.push_back("someone detaches " + volume.handle);
  volume.driver->DetachDevice(volume.handle);
}

void Chaos::TakeAnyTurn() {
  const ChaosVolume& volume = dice_.Pick(volumes_);
  const AbsolutePath target = dice_.OneIn(2) ? Declared(volume) : Manual(volume);
  const AbsolutePath path = dice_.OneIn(3) ? Staging(volume) : target;
  const std::size_t roll = dice_.Below(42);
  if (roll < 6) {
    MountByCommand(volume);
  } else if (roll < 11) {
    story_.push_back("umount " + volume.handle);
    oracle_.Dismiss(Manual(volume));
    Command(OnRoot({"umount", Manual(volume).str(), dice_.OneIn(4) ? "--force" : "--json"}));
  } else if (roll < 17) {
    Declare(volume, kPatience);
  } else if (roll < 21) {
    Withdraw(volume, kPatience);
  } else if (roll < 25) {
    StartGuest(volume, target);
  } else if (roll < 28) {
    LetGo(volume);
  } else if (roll < 31) {
    story_.push_back(fmt::format("someone unmounts {}", path));
    umount2(path.c_str(), MNT_DETACH);
  } else if (roll < 33) {
    Cover(volume, path);
  } else if (roll < 35) {
    Uncover();
  } else if (roll < 37 && oracle_.IsAdmitted(target) && LayersAt(Stash(volume)) == 0) {
    // A second layer would propagate back, as a cover that takes writes.
    story_.push_back(fmt::format("someone {} {}", roll == 35 ? "binds" : "moves", target));
    mount(target.c_str(), Stash(volume).c_str(), nullptr, roll == 35 ? MS_BIND : MS_MOVE, nullptr);
  } else if (roll == 37 || (roll == 38 && volume.storage.is_raw)) {
    DetachByHand(volume);
  } else if (roll == 39) {
    story_.emplace_back("the daemon is killed");
    StopDaemon(SIGKILL);
    Serve();
  } else if (roll >= 40) {
    MountAgainFromAfar(volume);
  }
}

void Chaos::EndTheTrouble() {
  is_calm_ = true;
  for (const ChaosVolume& volume : volumes_) LetGo(volume);
  for (DiskDriver& driver : drivers_) driver.scripted().AwaitIdle();
  for (int layer = 0; layer < 8; ++layer) Uncover();
}

void Chaos::ExpectAllToMount() {
  for (const ChaosVolume& volume : volumes_) {
    // The daemon restages no volume that a command has a part in.
    oracle_.Dismiss(Manual(volume));
    story_.push_back("umount " + volume.handle);
    ASSERT_TRUE(
        Eventually([&] { return Command(OnRoot({"umount", Manual(volume).str()})).exit_code == 0; },
                   kLongestRecovery));
    ASSERT_TRUE(Eventually(
        [&] {
          return Declare(volume, kLongestRecovery) && LabelAt(Declared(volume)) == volume.handle;
        },
        kLongestRecovery));
    ASSERT_TRUE(Eventually([&] { return MountByCommand(volume); }, kLongestRecovery));
  }
}

void Chaos::Audit() {
  for (const ChaosVolume& volume : volumes_) {
    for (const AbsolutePath& target : {Declared(volume), Manual(volume)}) oracle_.Dismiss(target);
  }
  // After a failure something may still be mounted.
  StopDaemon(SIGTERM);
  for (const DiskDriver& driver : drivers_) driver.DetachAll();
  sandbox().Reboot();
  for (const ChaosVolume& volume : volumes_) {
    oracle_.Audit(volume, sandbox() / "audit");
  }
}

void Chaos::ExpectAllToUnmount() {
  for (const ChaosVolume& volume : volumes_) {
    oracle_.Dismiss(Manual(volume));
    story_.push_back("umount " + volume.handle);
    EXPECT_EQ(Command(OnRoot({"umount", Manual(volume).str()})).exit_code, 0);
    ASSERT_TRUE(Withdraw(volume, kLongestRecovery));
    ASSERT_TRUE(Eventually(
        [&] {
          return !volume.driver->scripted().IsAttached(volume.handle) &&
                 volume.driver->DeviceOf(volume.handle).empty();
        },
        kLongestRecovery));
    EXPECT_FALSE(Exists(Declared(volume)) || Exists(Manual(volume))) << volume.handle;
  }
  EXPECT_THAT(VolumesInUse(), IsEmpty());
}

TEST_P(Chaos, NoWriteGoesAstray) {
  const auto end = std::chrono::steady_clock::now() + kLife;
  while (std::chrono::steady_clock::now() < end && oracle().violations().empty()) TakeAnyTurn();
  ASSERT_THAT(oracle().violations(), IsEmpty());
  EndTheTrouble();
  ExpectAllToMount();
  if (!HasFailure()) ExpectAllToUnmount();
  Audit();
  EXPECT_THAT(oracle().violations(), IsEmpty());
  EXPECT_GT(oracle().writes(), 0);
  std::cout << turns() << " turns, " << oracle().writes() << " writes\n";
}

// CHAOS_LIVES of them, from CHAOS_SEED on.
auto Seeds() {
  const auto number_in = [](const char* variable) {
    const char* text = std::getenv(variable);
    return text == nullptr ? 1 : ParseInteger<std::uint64_t>(text).value();
  };
  return testing::Range(number_in("CHAOS_SEED"),
                        number_in("CHAOS_SEED") + number_in("CHAOS_LIVES"));
}

INSTANTIATE_TEST_SUITE_P(Seed, Chaos, Seeds(), testing::PrintToStringParamName());

}  // namespace
}  // namespace csi_shim::test
