// CSI_SHIM_SEED=N replays one life. With CSI_SHIM_LIVES=M too, it is the first of M.
#include <iostream>

#include "base/encoding.h"
#include "base/text.h"
#include "daemon_simulation/daemon_life.h"
#include "simulated/seeds.h"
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
    machine.disk.PutFile(machine.layout.Wanted() / (Sha256Hex(target.str()) + ".want.json"), "{");
    Must(daemon.desired().Apply("me", {{{SimMachine::IdOf("new"), target}, {}, "me"}},
                                /*prune=*/true));
  }
  SimDaemon restarted(machine);
  for (int runs = 0; runs < 10; ++runs) restarted.RunNextDue();
  EXPECT_EQ(machine.kernel.MountAt(target).value().device, machine.driver.volume("new").device);
  EXPECT_FALSE(machine.driver.volume("old").attached);
  EXPECT_THAT(Must(machine.disk.List(machine.layout.Wanted())), SizeIs(1));
}

}  // namespace
}  // namespace csi_shim::test
