// CSI_SHIM_SEED=N replays one life. With CSI_SHIM_LIVES=M too, it is the first of M.
#include <iostream>

#include "base/encoding.h"
#include "base/text.h"
#include "daemon_simulation/daemon_life.h"
#include "simulated/seeds.h"
#include "store/volume_reader.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

class DaemonLives : public testing::TestWithParam<std::uint64_t> {};

TEST_P(DaemonLives, KeepEveryPromise) {
  for (const std::uint64_t seed : SeedsOfShard(GetParam(), /*usual_lives=*/60)) {
    std::cout << "CSI_SHIM_SEED=" << seed << '\n';
    DaemonLife life(seed);
    ASSERT_NO_THROW(life.Run()) << Join(life.story(), "\n") << "\nCSI_SHIM_SEED=" << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Simulation, DaemonLives, testing::Range<std::uint64_t>(0, kShards));

TEST(Resync, FindsAWithdrawalWhoseMarkWasLostAlthoughNoFileOfTheVolumeChanged) {
  SimMachine machine(1);
  SimDaemon daemon(machine);
  const AbsolutePath target = AbsolutePath() / "srv/a";
  Must(daemon.desired().Add({{SimMachine::IdOf("v"), target}, {}, "me"}));
  while (daemon.RunNextDue()) daemon.RunTimers();
  daemon.RunTimers();
  ASSERT_TRUE(machine.kernel.MountAt(target));

  Must(daemon.desired().Withdraw("me", target));
  daemon.LoseMarks();
  daemon.RunTimers();
  EXPECT_TRUE(daemon.RunNextDue());
  EXPECT_FALSE(machine.kernel.MountAt(target));
}

TEST(Restart, ReplacesAMountWhoseFileWasDamagedBeforeItWasWithdrawn) {
  SimMachine machine(1);
  const AbsolutePath target = AbsolutePath() / "srv/a";
  {
    SimDaemon daemon(machine);
    Must(daemon.desired().Add({{SimMachine::IdOf("old"), target}, {}, "me"}));
    while (daemon.RunNextDue()) daemon.RunTimers();
    machine.disk.PutFile(machine.layout.Wanted() / Sha256Hex(target.str()), "{");
    Must(daemon.desired().Apply("me", {{{SimMachine::IdOf("new"), target}, {}, "me"}},
                                /*prune=*/true));
  }
  SimDaemon restarted(machine);
  for (int runs = 0; runs < 10; ++runs) restarted.RunNextDue();
  EXPECT_EQ(machine.kernel.MountAt(target).value().device, machine.driver.volume("new").device);
  EXPECT_FALSE(machine.driver.volume("old").attached);
  EXPECT_THAT(Must(machine.disk.List(machine.layout.Wanted())), SizeIs(1));
}

// Withdraws a target that was repaired once. The daemon dies at that change to the disk, if it
// comes so far, and another finishes. Gives whether it died.
bool WithdrawAndCrash(SimMachine& machine, bool has_neighbour, int fatal_change) {
  const auto settle = [](SimDaemon& daemon) {
    daemon.RunTimers();
    while (daemon.RunNextDue()) daemon.RunTimers();
  };
  const AbsolutePath target = AbsolutePath() / "srv/a";
  int changes = 0;
  try {
    SimDaemon daemon(machine);
    Must(daemon.desired().Add({{SimMachine::IdOf("v"), target}, {}, "me"}));
    if (has_neighbour)
      Must(daemon.desired().Add({{SimMachine::IdOf("v"), AbsolutePath() / "srv/b"}, {}, "me"}));
    settle(daemon);
    machine.kernel.Unmount(target);
    settle(daemon);
    Must(daemon.desired().Withdraw("me", target));
    machine.disk.before_change = [&] {
      if (++changes == fatal_change) throw Crash();
    };
    settle(daemon);
  } catch (const Crash&) {
    SimDaemon next(machine);
    settle(next);
  }
  machine.disk.before_change = [] {};
  return changes >= fatal_change;
}

class PowerCut : public testing::TestWithParam<bool> {};

TEST_P(PowerCut, BringsNothingBackOfATeardownThatAnotherDaemonFinished) {
  const std::size_t neighbours = GetParam() ? 1 : 0;
  bool has_crashed = true;
  for (int change = 1; has_crashed; ++change) {
    for (std::uint64_t seed = 1; seed <= 8; ++seed) {
      SimMachine machine(seed);
      has_crashed = WithdrawAndCrash(machine, GetParam(), change);
      machine.Reboot();
      SimDaemon daemon(machine);
      while (daemon.RunNextDue()) daemon.RunTimers();
      const VolumeState state =
          Must(ReadVolume(SimProcess(machine).root(), *VolumeKey::Of(SimMachine::IdOf("v"))));
      ASSERT_THAT(state.Users(), SizeIs(neighbours)) << "change " << change << ", seed " << seed;
      ASSERT_EQ(state.IsRecordedInUse(), GetParam()) << "change " << change << ", seed " << seed;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(BesideANeighbour, PowerCut, testing::Bool());

}  // namespace
}  // namespace csi_shim::test
